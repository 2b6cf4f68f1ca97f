#pragma once

#include <cstddef>
#include <cstdint>

namespace feedline {

enum class Dtype : uint8_t { u8, f16, bf16, f32, f64, i64 };

inline int size_of(Dtype dtype) {
  constexpr int sizes[] = {1, 2, 2, 4, 8, 8};
  return sizes[int(dtype)];
}

// An image in the caller's memory, in any layout. Strides are in bytes, and there is no slack.
struct Array {
  uint8_t* data = nullptr;
  Dtype dtype = Dtype::u8;
  int height = 0, width = 0, channels = 0;
  ptrdiff_t row_stride = 0, pixel_stride = 0, channel_stride = 0;

  uint8_t* at(int y, int x, int channel) const {
    return data + y * row_stride + x * pixel_stride + channel * channel_stride;
  }
  bool planar() const { return pixel_stride == size_of(dtype); }
  bool packed() const {
    return channel_stride == size_of(dtype) && pixel_stride == channels * channel_stride;
  }
};

}  // namespace feedline
