#include "kernels/mix.h"

#include <stdexcept>
#include <vector>

#include "simd.h"

namespace feedline {
namespace {

using namespace simd;

// Combines runs of bytes, a vector V at a time.
template <class V, class Combine>
void combine_run(uint8_t* to, const uint8_t* from, size_t bytes, Combine combine) {
  size_t i = 0;
  for (; i + sizeof(V) <= bytes; i += sizeof(V)) {
    store(to + i, combine(load<V>(to + i), load<V>(from + i)));
  }
  V a{}, b{};
  std::memcpy(&a, to + i, bytes - i);
  std::memcpy(&b, from + i, bytes - i);
  const V last = combine(a, b);
  std::memcpy(to + i, &last, bytes - i);
}

void blend_run(uint8_t* to, const uint8_t* from, size_t bytes, Dtype dtype, double own) {
  const auto blend = [mine = float(own), theirs = float(1 - own)](f32x8 a, f32x8 b) {
    return b * theirs + a * mine;
  };
  switch (dtype) {
    case Dtype::u8:
      return combine_run<u8x32>(to, from, bytes, [=](u8x32 a, u8x32 b) {
        const auto eight = [&](int at) {
          const auto floats = [at](const u8x32& v) { return load_floats((const uint8_t*)&v + at); };
          return __builtin_convertvector(blend(floats(a), floats(b)) + 0.5f, i32x8);
        };
        return to_bytes(eight(0), eight(8), eight(16), eight(24));
      });
    case Dtype::f16:
      return combine_run<u16x8>(to, from, bytes, [=](u16x8 a, u16x8 b) {
        return to_float16(blend(from_float16(a), from_float16(b)));
      });
    case Dtype::bf16:
      return combine_run<u16x8>(to, from, bytes, [=](u16x8 a, u16x8 b) {
        return to_bfloat16(blend(from_bfloat16(a), from_bfloat16(b)));
      });
    case Dtype::f32:
      return combine_run<f32x8>(to, from, bytes, blend);
    case Dtype::f64:
      return combine_run<double>(to, from, bytes,
                                 [=](double a, double b) { return b * (1 - own) + a * own; });
    case Dtype::i64:
      throw std::invalid_argument("indices cannot be blended");
  }
}

void blend_image(const Array& to, const Array& from, double own) {
  const size_t bytes = size_t(to.channels) * size_of(to.dtype);
  for (int y = 0; y < to.height; ++y) {
    for (int x = 0; x < to.width; ++x) {
      if (own == 0) {
        std::memcpy(to.at(y, x, 0), from.at(y, x, 0), bytes);
      } else {
        blend_run(to.at(y, x, 0), from.at(y, x, 0), bytes, to.dtype, own);
      }
    }
  }
}

}  // namespace

void mix(std::span<const Array> images, std::span<const int> partners, double own) {
  if (images.empty()) return;
  Array saved = images[0];
  saved.pixel_stride = ptrdiff_t(saved.channels) * size_of(saved.dtype);
  saved.row_stride = saved.width * saved.pixel_stride;
  thread_local std::vector<uint8_t> memory;
  memory.resize(saved.height * saved.row_stride);
  saved.data = memory.data();

  // Along a cycle each image is read and then at once written, while it is still in the cache.
  // Only the cycle's first image is overwritten before its turn as a partner, so it is saved.
  std::vector<bool> done(images.size());
  for (int first = 0; first < int(images.size()); ++first) {
    if (done[first] || partners[first] == first) continue;
    blend_image(saved, images[first], 0);
    for (int i = first; !done[i]; i = partners[i]) {
      blend_image(images[i], partners[i] == first ? saved : images[partners[i]], own);
      done[i] = true;
    }
  }
}

}  // namespace feedline
