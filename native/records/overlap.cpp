#include "records/overlap.h"

#include <sys/resource.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <exception>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

namespace feedline {
namespace {

using Clock = std::chrono::steady_clock;

// The page cache needs under a third of these, in seconds.
constexpr double kQuickRequest = 100e-6, kQuickByte = 1e-9;
constexpr double kSecondsToStartAThread = 60e-6;
constexpr int kMostInACall = 128, kMostInTheProcess = 256;

std::atomic<int> helpers_in_the_process = 0;

// Each helper holds a file open, and most of the process's handles must be left to the user.
int most_helpers() {
  rlimit files{RLIM_INFINITY, RLIM_INFINITY};
  getrlimit(RLIMIT_NOFILE, &files);
  return int(std::min<rlim_t>(files.rlim_cur / 4, kMostInTheProcess));
}

void make_the_rest_on_threads(Requests& requests, double latency, const Requester& own,
                              const std::function<Requester()>& new_requester) {
  std::mutex mutex;
  std::exception_ptr failure;
  const auto work = [&](bool is_helper) {
    try {
      const Requester requester = is_helper ? new_requester() : own;
      for (size_t request; requests.take(request);) requester(request);
    } catch (...) {
      requests.stop_at(0);
      const std::lock_guard lock(mutex);
      failure = std::current_exception();
    }
  };

  // This many make the time for starting threads equal to the time that each then waits.
  const double best = std::sqrt(requests.left() * latency / kSecondsToStartAThread);
  const int wanted = int(std::min({best, double(requests.left()), double(kMostInACall)}));
  const int allowed = most_helpers() - helpers_in_the_process.fetch_add(wanted);
  std::vector<std::thread> helpers;
  helpers.reserve(wanted);
  try {
    while (int(helpers.size()) < std::min(wanted, allowed) && requests.left()) {
      helpers.emplace_back(work, true);
    }
  } catch (const std::system_error&) {  // The process may start no more, so fewer do the work.
  }
  work(false);
  for (std::thread& helper : helpers) helper.join();
  helpers_in_the_process -= wanted;
  if (failure) std::rethrow_exception(failure);
}

}  // namespace

void Requests::stop_at(size_t request) {
  size_t end = end_;
  while (request < end && !end_.compare_exchange_weak(end, request)) continue;
}

size_t Requests::left() const {
  const size_t next = next_, end = end_;
  return next < end ? end - next : 0;
}

void make_requests(Requests& requests, const std::function<Requester()>& new_requester) {
  // One slow request may only mean that the thread lost its core, so it takes two in a row.
  thread_local bool last_was_slow = false;
  const Requester own = new_requester();
  auto started = Clock::now();
  for (size_t request; requests.take(request);) {
    const int64_t bytes = own(request);
    const auto ended = Clock::now();
    const double seconds = std::chrono::duration<double>(ended - started).count();
    const double latency = seconds - kQuickRequest - kQuickByte * bytes;
    if (latency > 0 && last_was_slow) {
      return make_the_rest_on_threads(requests, latency, own, new_requester);
    }
    last_was_slow = latency > 0;
    started = ended;
  }
}

}  // namespace feedline
