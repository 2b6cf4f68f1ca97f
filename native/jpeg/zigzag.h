// Turns blocks from the order of the file into that of the transform.
//
// The file walks the diagonals of a block in turn. Diagonals d and d + 8 together have one
// coefficient of each column, the one in row (d - column) mod 8. So they make one vector with a
// lane for each column, and moving each lane up by its column's number of vectors gives the rows.
#pragma once

#include "jpeg/idct.h"
#include "jpeg/unroll.h"

namespace feedline::jpeg {
namespace zigzag {

using simd::u16x16;

// The column of each lane.
inline constexpr std::array<int, 8> kColumns = {0, 4, 2, 6, 1, 3, 5, 7};

// Where a diagonal begins, in the order of the file.
constexpr int start(int diagonal) {
  return diagonal <= 8 ? diagonal * (diagonal + 1) / 2 : 64 - start(15 - diagonal);
}

// In halves: lane i is lane `from(i)` of a, or lane `from(i) - 8` of b.
template <class From>
inline u16x16 choose(u16x16 a, u16x16 b, From) {
  return [&]<int... kLane>(std::integer_sequence<int, kLane...>) {
    return simd::shuffle<(From{}(kLane % 8) / 8 * 16 + From{}(kLane % 8) % 8 + kLane / 8 * 8)...>(
        a, b);
  }(std::make_integer_sequence<int, 16>{});
}

template <int kNumber>
inline u16x16 diagonals(const int16_t* left, const int16_t* right) {
  const auto eight = [&](int first) {
    return (u16x16)simd::load_halves(left + first, right + first);
  };
  u16x16 both = eight(start(kNumber));
  if constexpr (kNumber < 7) {
    both = choose(both, eight(start(kNumber + 9) - 8),
                  [](int lane) { return lane <= kNumber ? lane : lane + 8; });
  }
  return choose(both, both, [](int lane) {
    const int column = kColumns[lane];  // Odd diagonals run from right to left.
    return kNumber % 2 ? (kNumber - column) & 7 : column;
  });
}

template <int kBy>
inline std::array<u16x16, 8> move_up(const std::array<u16x16, 8>& from) {
  std::array<u16x16, 8> to;
  unroll<8>([&](auto i) {
    to[i] = choose(from[i], from[(i + kBy) % 8],
                   [](int lane) { return kColumns[lane] & kBy ? lane + 8 : lane; });
  });
  return to;
}

}  // namespace zigzag

// Writes a BlockPair's values.
[[gnu::always_inline]] inline void reorder(const int16_t* left, const int16_t* right,
                                           int16_t* pair) {
  using namespace zigzag;
  std::array<u16x16, 8> rows;
  unroll<8>([&](auto i) { rows[i] = diagonals<i>(left, right); });
  rows = move_up<1>(move_up<2>(move_up<4>(rows)));
  unroll<4>([&](auto i) {
    const u16x16 first = rows[kColumns[2 * i]], second = rows[kColumns[2 * i + 1]];
    simd::store(pair + 16 * i, simd::zip_low(first, second));
    simd::store(pair + 64 + 16 * i, simd::zip_high(first, second));
  });
}

}  // namespace feedline::jpeg
