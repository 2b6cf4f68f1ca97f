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

// Neighbouring blocks of one component, each with its coefficients in the order of the file.
struct BlockRow {
  int16_t* first;
  int count;
  int right_offset, pair_stride;  // In coefficients, from a left block.

  // Calls `take(left, right, x)`, where x is the left block's place in the row, and then clears
  // both blocks. An odd count begins at x = -1, with the first block on both sides.
  template <class Take>
  [[gnu::always_inline]] void consume_pairs(Take take) const {
    const auto take_pair = [&](int16_t* left, int16_t* right,
                               int x) __attribute__((always_inline)) {
      take(left, right, x);
      for (int k = 0; k < 64; k += 16) {
        simd::store(left + k, simd::u16x16{}), simd::store(right + k, simd::u16x16{});
      }
    };
    if (count % 2) take_pair(first, first, -1);
    int16_t* const start = first + count % 2 * right_offset;
    for (int i = 0; i < count / 2; ++i) {
      take_pair(start + i * pair_stride, start + i * pair_stride + right_offset, count % 2 + 2 * i);
    }
  }
};

// Writes the blocks side by side, and clears them. False if values grow so large that
// libjpeg-turbo's 16-bit sums could overflow, which no picture causes.
bool transform(BlockRow blocks, const BlockPair& steps, uint8_t* pixels, ptrdiff_t stride);

}  // namespace feedline::jpeg
