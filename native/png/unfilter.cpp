#include "png/unfilter.h"

#include "simd.h"

namespace feedline::png {
namespace {

enum Filter { kNone, kLeft, kAbove, kAverage, kPaeth };

// The bytes of a pixel, side by side. Further lanes hold those of its neighbours, and do not count.
using Pixel = int16_t __attribute__((vector_size(16)));

Pixel widened(uint64_t bytes) {
  using u64x2 = uint64_t __attribute__((vector_size(16)));
  return (Pixel)__builtin_shufflevector((simd::u8x16)u64x2{bytes}, simd::u8x16{}, 0, 16, 1, 17, 2,
                                        18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
}

// The neighbour that is nearest to left + above - corner, with ties in that order.
Pixel paeth(Pixel left, Pixel above, Pixel corner) {
  const Pixel down = above - corner, across = left - corner;
  const Pixel to_left = simd::max(down, -down), to_above = simd::max(across, -across);
  const Pixel to_corner = simd::max(across + down, -down - across);
  const Pixel other = to_above > to_corner ? corner : above;
  return to_left > simd::min(to_above, to_corner) ? other : left;
}

// Each pixel waits for the one on its left, so a second row fills the processor's idle time.
template <int kRows, class Predict>
void unfilter_pixels(Rows in, size_t bytes, size_t pixel_bytes, Rows out, Predict predict) {
  Pixel left[kRows] = {}, first_corner{};
  const uint8_t* const upper = out.data - out.stride;
  for (size_t x = 0; x < bytes; x += pixel_bytes) {
    Pixel corner = first_corner, above = first_corner = widened(simd::load<uint64_t>(upper + x));
    for (int y = 0; y < kRows; ++y) {
      const Pixel stored = widened(simd::load<uint64_t>(in[y] + 1 + x));
      // Adding bytes leaves the upper half of each lane zero.
      above = (Pixel)((simd::u8x16)stored + (simd::u8x16)predict(left[y], above, corner));
      corner = std::exchange(left[y], above);
      const auto both = (simd::u8x16)above;
      simd::store(out[y] + x, __builtin_shufflevector(both, both, 0, 2, 4, 6, 8, 10, 12, 14));
    }
  }
}

// Pixels of one byte are mostly those of masks, in whose flat areas the branch is well predicted.
void unfilter_paeth_bytes(const uint8_t* from, size_t bytes, const uint8_t* upper, uint8_t* to) {
  int left = 0, corner = 0;
  for (size_t x = 0; x < bytes; corner = upper[x++]) {
    if (upper[x] != corner) left = paeth(widened(left), widened(upper[x]), widened(corner))[0];
    to[x] = left = uint8_t(from[x] + left);
  }
}

}  // namespace

bool unfilter(Rows in, size_t rows, size_t bytes, size_t pixel_bytes, Rows out) {
  for (size_t y = 0; y < rows; ++y) {
    const uint8_t *const from = in[y] + 1, *const upper = out[y] - out.stride;
    uint8_t* const to = out[y];
    const auto pixels = [&](auto predict) {
      const Rows own{in[y], in.stride}, result{to, out.stride};
      if (y + 1 == rows || *in[y + 1] != *in[y]) {
        return unfilter_pixels<1>(own, bytes, pixel_bytes, result, predict);
      }
      unfilter_pixels<2>(own, bytes, pixel_bytes, result, predict);
      ++y;
    };
    switch (*in[y]) {
      case kNone:
        std::copy_n(from, bytes, to);
        break;
      case kLeft:
        pixels([](Pixel left, Pixel, Pixel) { return left; });
        break;
      case kAbove:
        for (size_t x = 0; x < bytes; ++x) to[x] = from[x] + upper[x];
        break;
      case kAverage:
        pixels([](Pixel left, Pixel above, Pixel) { return (left + above) >> 1; });
        break;
      case kPaeth:
        if (pixel_bytes == 1) {
          unfilter_paeth_bytes(from, bytes, upper, to);
        } else {
          pixels([](Pixel left, Pixel above, Pixel corner) { return paeth(left, above, corner); });
        }
        break;
      default:
        return false;
    }
  }
  return true;
}

}  // namespace feedline::png
