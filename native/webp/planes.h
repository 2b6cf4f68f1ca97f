// A lossy frame's pixels before they become RGB, and the vector steps that its stages share.
#pragma once

#include "simd.h"

namespace feedline::webp {

// It has a row above its first, and kBorder bytes on either side of each row.
struct Plane {
  static constexpr int kBorder = 32;

  uint8_t* data;
  ptrdiff_t stride;

  uint8_t* at(int y, int x) const { return data + y * stride + x; }
};

// U and V have half the height and half the width.
struct Planes {
  Plane y, u, v;
};

inline simd::i16x16 clamped(simd::i16x16 values, int16_t low = 0, int16_t high = 255) {
  return simd::min(simd::max(values, simd::i16x16{} + low), simd::i16x16{} + high);
}

// Transposes the 8 x 8 values in each half of eight vectors.
[[gnu::always_inline]] inline void transpose(simd::i16x16* rows) {
#pragma GCC unroll 3
  for (int round = 0; round < 3; ++round) {
    simd::i16x16 mixed[8];
#pragma GCC unroll 4
    for (int i = 0; i < 4; ++i) {
      mixed[2 * i] = simd::zip_low(rows[i], rows[i + 4]);
      mixed[2 * i + 1] = simd::zip_high(rows[i], rows[i + 4]);
    }
#pragma GCC unroll 8
    for (int i = 0; i < 8; ++i) rows[i] = mixed[i];
  }
}

}  // namespace feedline::webp
