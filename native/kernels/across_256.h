// The horizontal resize of bytes, in vectors of 32 bytes.
#pragma once

#include "kernels/across.h"

namespace feedline::across {

inline bool fits_split_windows(const Taps& taps) { return spread(taps, 8) + 2 <= 16; }

// For split weights. Each eight outputs find a pair of taps in one window of 16 bytes.
template <int kPairs>
void by_split(const Image& in, const Taps& taps, std::span<const SplitGroup> groups,
              const Image& out) {
  struct SixteenOutputs {
    u8x32 picks;
    SplitWeights<kPairs> weights;
    int low, high;
  };
  // Two of them make 32 outputs. Narrowing works in halves, so they take the groups in turn.
  std::vector<SixteenOutputs> sixteens((taps.size() + 31) / 32 * 2);
  for (size_t i = 0; i < sixteens.size(); ++i) {
    const size_t low = std::min(i / 2 * 4 + i % 2, groups.size() - 1);
    const size_t high = std::min(low + 2, groups.size() - 1);
    const auto offsets = [&](size_t group) {
      return __builtin_convertvector(load<i32x8>(&taps.first[8 * group]) - taps.first[8 * group],
                                     u16x8);
    };
    SixteenOutputs& own = sixteens[i];
    own.low = taps.first[8 * low];
    own.high = taps.first[8 * high];
    const u16x8 both[] = {offsets(low), offsets(high)};
    own.picks = (u8x32)((u16x16)load_halves(both, both + 1) * 0x101 + 0x100);
    for (int pair = 0; pair < kPairs; ++pair) {
      own.weights.minus_coarse[pair] =
          load_halves(groups[low].minus_coarse[pair], groups[high].minus_coarse[pair]);
      own.weights.fine[pair] = load_halves(groups[low].fine[pair], groups[high].fine[pair]);
    }
  }

  in_fours(in, out, [&](const Rows& from, const Rows& to) __attribute__((always_inline)) {
    const SixteenOutputs* next = sixteens.data();
    for (ptrdiff_t x = 0, width = taps.size(); x < width; x += 32, next += 2) {
      const auto make = [&](const SixteenOutputs& own) __attribute__((always_inline)) {
        std::array<i16x16, 4> made;
        for (int r = 0; r < 4; ++r) {
          made[r] = own.weights.apply([&](int pair) {
            const uint8_t* const row = from[r] + 2 * pair;
            return pick(load_halves(row + own.low, row + own.high), own.picks);
          });
        }
        return made;
      };
      const auto left = make(next[0]), right = make(next[1]);
      for (int r = 0; r < 4; ++r) store(to[r] + x, narrow(left[r], right[r]));
    }
  });
}

// For reductions up to about 4.6. A window is 16 bytes for each four outputs, or for each eight if
// kShared. It holds kPairs pairs of their taps, and one shuffle lines up a pair of eight outputs.
template <int kPairs, bool kShared>
void by_shuffle(const Image& in, const Taps& taps, const Image& out) {
  struct Group {
    uint8_t picks[32];
    int low, high;
  };
  const int windows = (taps.pairs() + kPairs - 1) / kPairs, pairs = windows * kPairs;
  std::vector<Group> groups((taps.size() + 15) / 16 * 2);
  std::vector<int32_t> weights(groups.size() * pairs * 8);
  for (size_t g = 0; g < groups.size(); ++g) {
    const int output = 8 * std::min<int>(g, taps.groups() - 1);
    const int low = groups[g].low = taps.first[output];
    const int high = groups[g].high = taps.first[output + (kShared ? 0 : 4)];
    const i32x8 offsets =
        load<i32x8>(&taps.first[output]) - i32x8{low, low, low, low, high, high, high, high};
    store(groups[g].picks, (u32x8)offsets * 0x10001 + 0x80018000);  // Widened bytes.
    std::copy_n(taps.fixed(output), 8 * taps.pairs(), &weights[g * pairs * 8]);
  }

  const int bits = kShared ? Taps::kUsualBits : taps.fraction_bits;
  const i32x8 half = splat<i32x8>(1 << (bits - 1));
  in_fours(in, out, [&](const Rows& from, const Rows& to) __attribute__((always_inline)) {
    const int32_t* weight = weights.data();
    const auto eight = [&](const Group& group) __attribute__((always_inline)) {
      std::array<i32x8, 4> sums = {half, half, half, half};
      const auto add = [&](ptrdiff_t low, ptrdiff_t high) __attribute__((always_inline)) {
        for (int r = 0; r < 4; ++r) {
          const u8x32 window =
              kShared ? load_twice(from[r] + low) : load_halves(from[r] + low, from[r] + high);
          for (int pair = 0; pair < kPairs; ++pair) {
            const u8x32 pixels = pick(window, load<u8x32>(group.picks) + uint8_t(2 * pair));
            sums[r] += dot_pairs((i16x16)pixels, load<i16x16>(weight + 8 * pair));
          }
        }
        weight += 8 * kPairs;
      };
      add(group.low, group.high);
      for (int tap = 2 * kPairs; !kShared && tap < 2 * pairs; tap += 2 * kPairs) {
        add(group.low + tap, group.high + tap);
      }
      for (i32x8& sum : sums) sum >>= bits;
      return sums;
    };
    const Group* group = groups.data();
    for (ptrdiff_t x = 0, width = taps.size(); x < width; x += 16, group += 2) {
      const auto left = eight(group[0]), right = eight(group[1]);
      for (int r = 0; r < 4; r += 2) {
        store_halves(to[r] + x, to[r + 1] + x,
                     to_bytes(left[r], right[r], left[r + 1], right[r + 1]));
      }
    }
  });
}

inline void by_unsplit_weights(const Image& in, const Taps& taps, const Image& out) {
  const auto pairs_in_window = [&](int outputs) { return (16 - spread(taps, outputs)) / 2; };
  const int pairs = taps.pairs();
  if (std::max(pairs, 2) <= std::min(pairs_in_window(8), 3) &&
      taps.fraction_bits == Taps::kUsualBits) {
    return pairs == 3 ? by_shuffle<3, true>(in, taps, out) : by_shuffle<2, true>(in, taps, out);
  }
  const int room = std::min(pairs_in_window(4), pairs);
  if (room >= 3 && pairs != 4) return by_shuffle<3, false>(in, taps, out);
  if (room >= 2) return by_shuffle<2, false>(in, taps, out);
  if (room >= 1) return by_shuffle<1, false>(in, taps, out);
  by_dot(in, taps, out);
}

}  // namespace feedline::across
