#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>

namespace feedline::jpeg {

// Uninitialised memory that is kept from one image to the next, because touching fresh pages costs
// more than decoding into them.
template <class T>
class Scratch {
 public:
  // Growing loses the contents.
  T* reserve(size_t count) {
    if (count > capacity_) {
      const size_t wanted = std::max(count, std::min(2 * count, kKept));
      release();
      data_.reset(new T[wanted]);
      capacity_ = wanted;
    }
    return data_.get();
  }

  // Gives back what a huge image took.
  void trim() {
    if (capacity_ > kKept) release();
  }

  T* data() const { return data_.get(); }

 private:
  static constexpr size_t kKept = (size_t{16} << 20) / sizeof(T);

  void release() {
    data_.reset();
    capacity_ = 0;
  }

  std::unique_ptr<T[]> data_;
  size_t capacity_ = 0;
};

}  // namespace feedline::jpeg
