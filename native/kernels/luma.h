// The grey value of a row of RGB pixels, as torchvision computes it for each pixel type.
#pragma once

#include "simd.h"

namespace feedline {

// Pillow's conversion to "L": ITU-R 601 weights in 16-bit fixed point, rounded.
inline void luma(const uint8_t* red, const uint8_t* green, const uint8_t* blue, int width,
                 uint8_t* to) {
  using namespace simd;
  // The green weight, 38470, does not fit 16 signed bits, so each product takes half of it.
  const auto red_green = (i16x16)splat<i32x8>(19595 | 19235 << 16);
  const auto blue_green = (i16x16)splat<i32x8>(7471 | 19235 << 16);
  const auto weigh = [&](u8x32 rg, u8x32 bg) {
    const auto part = [&](u8x32 first, u8x32 second) {
      const i32x8 sum = dot_pairs((i16x16)first, red_green) + dot_pairs((i16x16)second, blue_green);
      return (sum + 0x8000) >> 16;
    };
    return narrow(part(zip_low(rg, u8x32{}), zip_low(bg, u8x32{})),
                  part(zip_high(rg, u8x32{}), zip_high(bg, u8x32{})));
  };
  for (int x = 0; x < width; x += 32) {
    const auto r = load<u8x32>(red + x), g = load<u8x32>(green + x), b = load<u8x32>(blue + x);
    store(to + x,
          narrow(weigh(zip_low(r, g), zip_low(b, g)), weigh(zip_high(r, g), zip_high(b, g))));
  }
}

inline void luma(const float* red, const float* green, const float* blue, int width, float* to) {
  for (int x = 0; x < width; ++x) to[x] = 0.2989f * red[x] + 0.587f * green[x] + 0.114f * blue[x];
}

}  // namespace feedline
