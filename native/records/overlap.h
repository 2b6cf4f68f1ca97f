// Hides the latency of slow storage, such as NFS, Ceph or Lustre, by asking for many files at once.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>

namespace feedline {

// The numbers of the requests that are still to be made, which threads share.
class Requests {
 public:
  explicit Requests(size_t count) : end_(count) {}

  // False once there is none left.
  bool take(size_t& request) { return (request = next_++) < end_; }
  // Gives up this request and all later ones.
  void stop_at(size_t request);
  size_t end() const { return end_; }
  size_t left() const;

 private:
  std::atomic<size_t> next_ = 0, end_;
};

// Makes one request, and gives the number of bytes that it moved.
using Requester = std::function<int64_t(size_t request)>;

// Makes the requests on this thread for as long as they are quick, as from the page cache. Once
// they wait for storage, further threads join in, each with a requester of its own.
void make_requests(Requests& requests, const std::function<Requester()>& new_requester);

}  // namespace feedline
