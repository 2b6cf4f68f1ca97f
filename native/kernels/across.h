// The parts of the horizontal resize that across_256.h and across_512.h share. Those two define the
// same names, so only resize.cpp may include them.
#pragma once

#include <array>
#include <span>

#include "kernels/resize.h"

namespace feedline::across {

using namespace simd;

// How far apart the first inputs of `group` neighbouring outputs lie, at most.
inline int spread(const Taps& taps, int group) {
  int most = 0;
  for (int i = 0; i < taps.size(); i += group) {
    most = std::max(most, taps.first[std::min(i + group, taps.size()) - 1] - taps.first[i]);
  }
  return most;
}

using Rows = std::array<uint8_t*, 4>;

// Four rows go together, to share the loads of shuffles and weights. The last row may repeat.
template <class Make>
[[gnu::always_inline]] inline void in_fours(const Image& in, const Image& out, Make make) {
  for (int c = 0; c < in.shape.channels; ++c) {
    for (int y = 0; y < in.region.height; y += 4) {
      Rows from, to;
      for (int r = 0; r < 4; ++r) {
        const int row = std::min(y + r, in.region.height - 1);
        from[r] = in.row(c, in.region.top + row);
        to[r] = out.row(c, row);
      }
      make(from, to);
    }
  }
}

// Adds neighbouring lanes: those of a and then those of b, in halves.
[[gnu::always_inline]] inline u32x8 fold(u32x8 a, u32x8 b) {
  return two_of_each<0, 2, 0, 2>(a, b) + two_of_each<1, 3, 1, 3>(a, b);
}

// For stronger reductions, where one output's taps fill kVectors vectors, or any number if that is
// zero.
template <int kVectors>
void by_dot(const Image& in, const Taps& taps, const Image& out) {
  const ptrdiff_t outputs = 8 * taps.groups();
  const ptrdiff_t padded = 16 * (kVectors ? kVectors : (taps.count + 15) / 16);
  std::vector<int16_t> weights(outputs * padded);
  for (int i = 0; i < outputs; ++i) {
    for (ptrdiff_t pair = 0; pair < taps.pairs(); ++pair) {
      store(&weights[i * padded + 2 * pair], taps.fixed(i)[8 * pair]);
    }
  }
  const int bits = taps.fraction_bits;
  const int* const first = taps.first.data();
  const ptrdiff_t ahead = 4 * in.row_stride;
  in_fours(in, out, [&](const Rows& from, const Rows& to) __attribute__((always_inline)) {
    // The four rows of an output, with a part of each sum in each half.
    const auto column = [&](ptrdiff_t x, int fetched) __attribute__((always_inline)) {
      const ptrdiff_t start = first[x];
      // A large window that did not come in strips, as of a turned photo, has left the cache.
      __builtin_prefetch(reinterpret_cast<const void*>(
          reinterpret_cast<uintptr_t>(from[fetched] + start) + ahead));
      u32x8 sums[4] = {};
      for (ptrdiff_t tap = 0; tap < padded; tap += 16) {
        const auto weight = load<i16x16>(&weights[x * padded + tap]);
        for (int r = 0; r < 4; ++r)
          sums[r] += (u32x8)dot_pairs(widen16(from[r] + start + tap), weight);
      }
      return (u64x4)fold(fold(sums[0], sums[1]), fold(sums[2], sums[3]));
    };
    for (ptrdiff_t x = 0; x < outputs; x += 8) {
      const auto two = [&](int i) __attribute__((always_inline)) {
        const u64x4 a = column(x + i, 2 * i % 4), b = column(x + i + 4, (2 * i + 1) % 4);
        const i32x8 sums = (i32x8)shuffle<0, 1, 6, 7>(a, b) + (i32x8)shuffle<2, 3, 4, 5>(a, b);
        return (sums + (1 << (bits - 1))) >> bits;
      };
      // Each half has four outputs of four rows, which are then sorted by row.
      const i16x16 left = narrow(two(0), two(1)), right = narrow(two(2), two(3));
      constexpr u8x16 kByRow = {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
      const auto fours = (u32x8)pick(narrow(left, right), joined<u8x32>(kByRow, kByRow));
      const auto rows = (u64x4)shuffle<0, 4, 1, 5, 2, 6, 3, 7>(fours, fours);
      for (int r = 0; r < 4; ++r) store<uint64_t>(to[r] + x, rows[r]);
    }
  });
}

inline void by_dot(const Image& in, const Taps& taps, const Image& out) {
  if (taps.count <= 16) return by_dot<1>(in, taps, out);
  if (taps.count <= 32) return by_dot<2>(in, taps, out);
  by_dot<0>(in, taps, out);
}

}  // namespace feedline::across
