// One pass of the full-size inverse DCT, for vectors of any width.
#pragma once

#include <array>

#include "jpeg/idct_math.h"

namespace feedline::jpeg {

inline constexpr int kColumnShift = 11, kRowShift = 18;
inline constexpr uint32_t kColumnBias = 1 << (kColumnShift - 1);
inline constexpr uint32_t kRowBias = (1 << (kRowShift - 1)) + (128 << kRowShift);

// A transform of eight points in each lane, from the inputs (0, 4), (2, 6), (1, 3) and (5, 7).
// libjpeg rounds only at the end, so multiplying out its butterflies changes no bit.
template <class Pairs, class Sums>
[[gnu::always_inline]] inline void transform_points(const Pairs* in, uint32_t bias, Sums* out) {
  const auto sum = weigh(in[0], 8192, 8192) + bias, gap = weigh(in[0], 8192, -8192) + bias;
  const auto outer = weigh(in[1], 10703, 4433), inner = weigh(in[1], 4433, -10704);
  const auto finish = [&](int point, auto even, auto odd) {
    out[point] = (Sums)(even + odd);
    out[7 - point] = (Sums)(even - odd);
  };
  finish(0, sum + outer, weigh(in[2], 11363, 9633) + weigh(in[3], 6437, 2260));
  finish(3, sum - outer, weigh(in[2], 2260, -6436) + weigh(in[3], 9633, -11363));
  finish(1, gap + inner, weigh(in[2], 9633, -2259) + weigh(in[3], -11362, -6436));
  finish(2, gap - inner, weigh(in[2], 6437, -11362) + weigh(in[3], 2261, 9633));
}

// Scales the second pass's eight columns to bytes. A 32-bit lane of the first vector then has the
// first four pixels of a row, and the same lane of the second vector has the last four.
template <class Shorts, class Sums>
[[gnu::always_inline]] inline std::array<Sums, 2> to_pixels(const Sums* columns) {
  const auto two = [&](int x) {
    return simd::upper_halves(columns[x], columns[x + 1]) >> (kRowShift - 16);
  };
  const auto a = (Shorts)simd::narrow(two(0), two(4)), b = (Shorts)simd::narrow(two(2), two(6));
  return {(Sums)zip_low(a, b), (Sums)zip_high(a, b)};
}

}  // namespace feedline::jpeg
