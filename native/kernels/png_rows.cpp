#include "kernels/png_rows.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "simd.h"

namespace feedline {
namespace {

using Pixel = int16_t __attribute__((vector_size(16)));  // Only the first four lanes count.

Pixel widened(uint32_t bytes) {
  using u32x4 = uint32_t __attribute__((vector_size(16)));
  return (Pixel)__builtin_shufflevector((simd::u8x16)u32x4{bytes}, simd::u8x16{}, 0, 16, 1, 17, 2,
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

template <class Predict>
void unfilter_row(const uint8_t* from, size_t width, int channels, const uint8_t* upper,
                  uint8_t* to, Predict predict) {
  Pixel left{}, corner{};
  const auto next = [&](size_t x, uint32_t stored) {
    const Pixel above = widened(simd::load<uint32_t>(upper + 4 * x));
    // Adding bytes leaves the upper half of each lane zero.
    left = (Pixel)((simd::u8x16)widened(stored) + (simd::u8x16)predict(left, above, corner));
    corner = above;
    const auto bytes = __builtin_convertvector(left, simd::u8x8);
    std::memcpy(to + 4 * x, &bytes, 4);
  };
  const size_t last = width - 1;
  for (size_t x = 0; x < last; ++x) next(x, simd::load<uint32_t>(from + channels * x));
  // The last pixel is loaded by its end, as nothing may follow it.
  next(last, simd::load<uint32_t>(from + channels * width - 4) >> 8 * (4 - channels));
}

// Mostly for masks, in whose flat areas the branches are well predicted.
bool unfilter_bytes(int type, const uint8_t* from, size_t width, const uint8_t* upper,
                    uint8_t* to) {
  int left = 0, corner = 0;
  switch (type) {
    case 0:
      std::copy_n(from, width, to);
      return true;
    case 1:
      for (size_t x = 0; x < width; ++x) to[x] = left = uint8_t(from[x] + left);
      return true;
    case 2:
      for (size_t x = 0; x < width; ++x) to[x] = from[x] + upper[x];
      return true;
    case 3:
      for (size_t x = 0; x < width; ++x) to[x] = left = uint8_t(from[x] + (left + upper[x]) / 2);
      return true;
    case 4:
      for (size_t x = 0; x < width; corner = upper[x++]) {
        if (upper[x] != corner) left = paeth(widened(left), widened(upper[x]), widened(corner))[0];
        to[x] = left = uint8_t(from[x] + left);
      }
      return true;
  }
  return false;
}

}  // namespace

bool unfilter_png(std::span<const uint8_t> filtered, size_t width, int channels, uint8_t* pixels) {
  const std::vector<uint8_t> black(4 * width);
  const uint8_t* upper = black.data();
  const size_t stride = 1 + width * channels;
  for (size_t start = 0; start + stride <= filtered.size(); start += stride) {
    if (channels == 1) {
      if (!unfilter_bytes(filtered[start], &filtered[start + 1], width, upper, pixels))
        return false;
      upper = std::exchange(pixels, pixels + width);
      continue;
    }
    const auto row = [&](auto predict) {
      unfilter_row(&filtered[start + 1], width, channels, upper, pixels, predict);
    };
    switch (filtered[start]) {
      case 0:
        row([](Pixel, Pixel, Pixel) { return Pixel{}; });
        break;
      case 1:
        row([](Pixel left, Pixel, Pixel) { return left; });
        break;
      case 2:
        row([](Pixel, Pixel above, Pixel) { return above; });
        break;
      case 3:
        row([](Pixel left, Pixel above, Pixel) { return (left + above) >> 1; });
        break;
      case 4:
        row([](Pixel left, Pixel above, Pixel corner) { return paeth(left, above, corner); });
        break;
      default:
        return false;
    }
    upper = pixels;
    pixels += 4 * width;
  }
  return true;
}

}  // namespace feedline
