// libjpeg's accurate integer inverse DCT, on two neighbouring blocks at once.
#pragma once

#include "jpeg/header.h"
#include "simd.h"

namespace feedline::jpeg {

// The coefficients of two blocks, in the order in which the transform multiplies them.
struct alignas(32) BlockPair {
  static constexpr int kSize = 128;

  // Of a coefficient, given in zigzag order, of the left (0) or right (1) block.
  static constexpr int place(int side, int coefficient) {
    constexpr int kOrder[8] = {0, 4, 2, 5, 1, 6, 3, 7};  // Pairs 0 with 4, 2 with 6, 1 with 3...
    const int row = kOrder[kZigzag[coefficient] / 8], column = kOrder[kZigzag[coefficient] % 8];
    return column / 4 * 64 + row / 2 * 16 + side * 8 + column % 4 * 2 + row % 2;
  }

  int16_t values[kSize];
};

// Of each coefficient, from its block's first.
inline constexpr auto kPlaces = [] {
  std::array<uint16_t, 64> places{};
  for (int k = 0; k < 64; ++k) places[k] = BlockPair::place(0, k);
  return places;
}();

// A quantisation table, once for each side.
BlockPair spread_steps(Bytes quantisation);

// Writes `count` blocks side by side. When the count is odd, the
// first pair has only its right block. False if values grow so large that libjpeg-turbo's 16-bit
// sums could overflow, which no picture causes.
bool transform(const int16_t* pairs, int count, const BlockPair& steps, uint8_t* pixels,
               ptrdiff_t stride);

}  // namespace feedline::jpeg
