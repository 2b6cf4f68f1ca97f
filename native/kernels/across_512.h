// The horizontal resize of bytes, in vectors of 64 bytes.
#pragma once

#include "kernels/across.h"

namespace feedline::across {

inline bool fits_split_windows(const Taps& taps) { return spread(taps, 32) + 2 <= 64; }

// For split weights. Each 32 outputs find a pair of taps in one window of 64 bytes.
template <int kPairs>
void by_split(const Image& in, const Taps& taps, std::span<const SplitGroup> groups,
              const Image& out) {
  struct Outputs {
    u16x8 picks[4];
    SplitWeights<kPairs, u8x64> weights;
    int start;
  };
  std::vector<Outputs> all((taps.size() + 31) / 32);
  for (size_t i = 0; i < all.size(); ++i) {
    Outputs& own = all[i];
    own.start = taps.first[32 * i];
    for (size_t part = 0; part < 4; ++part) {
      const size_t group = std::min(4 * i + part, groups.size() - 1);
      const i32x8 offsets = load<i32x8>(&taps.first[8 * group]) - own.start;
      own.picks[part] = __builtin_convertvector(offsets, u16x8) * 0x101 + 0x100;
      const auto put = [&](u8x64& to, const uint16_t* from) {
        std::memcpy(reinterpret_cast<uint8_t*>(&to) + 16 * part, from, 16);
      };
      for (int pair = 0; pair < kPairs; ++pair) {
        put(own.weights.minus_coarse[pair], groups[group].minus_coarse[pair]);
        put(own.weights.fine[pair], groups[group].fine[pair]);
      }
    }
  }

  in_fours(in, out, [&](const Rows& from, const Rows& to) __attribute__((always_inline)) {
    ptrdiff_t x = 0;
    for (const Outputs& next : all) {
      const Outputs own = next;  // A copy stays in registers.
      const auto make = [&](int r) __attribute__((always_inline)) {
        return own.weights.apply([&](int pair) {
          return pick_anywhere(load<u8x64>(from[r] + own.start + 2 * pair), load<u8x64>(own.picks));
        });
      };
      for (int r = 0; r < 4; r += 2) {
        const auto mixed = (u64x8)narrow(make(r), make(r + 1));
        store_halves(to[r] + x, to[r + 1] + x,
                     (u8x64)__builtin_shufflevector(mixed, mixed, 0, 2, 4, 6, 1, 3, 5, 7));
      }
      x += 32;
    }
  });
}

// For any filter whose taps fit, such as bilinear up to a reduction of 12. The taps of a vector's
// outputs all lie in one window of 64 bytes. Each step gives every lane a pair of taps.
template <int kLanesPerOutput>
void by_shuffle(const Image& in, const Taps& taps, const Image& out) {
  constexpr int kOutputs = 16 / kLanesPerOutput;
  struct Lanes {
    alignas(64) uint32_t values[16];
  };
  const int pairs = taps.pairs(), steps = (pairs + kLanesPerOutput - 1) / kLanesPerOutput;
  const int vectors = (taps.size() + 15) / 16 * kLanesPerOutput;
  std::vector<int> starts(vectors);
  std::vector<Lanes> picks(vectors), weights(size_t(vectors) * steps);
  for (size_t i = 0; i < size_t(vectors) * kOutputs; ++i) {
    const size_t output = std::min<size_t>(i, taps.size() - 1), vector = i / kOutputs;
    const size_t lane = i % kOutputs * kLanesPerOutput;
    if (lane == 0) starts[vector] = taps.first[output];
    for (int part = 0; part < kLanesPerOutput; ++part) {
      const int offset = taps.first[output] - starts[vector] + 2 * part;
      picks[vector].values[lane + part] = offset * 0x10001 + 0x10000;
    }
    const int32_t* const own = taps.fixed(output);
    for (size_t pair = 0; pair < size_t(pairs); ++pair) {
      weights[vector * steps + pair / kLanesPerOutput].values[lane + pair % kLanesPerOutput] =
          own[8 * pair];
    }
  }

  using Sums = std::array<u32x16, 4>;  // Of four rows.
  // Adds neighbouring lanes: those of a, and then those of b.
  const auto folded = [](Sums a, const Sums& b) __attribute__((always_inline)) {
    for (int r = 0; r < 4; ++r) {
      a[r] = permute(a[r], b[r], [](int lane) { return 2 * lane; }) +
             permute(a[r], b[r], [](int lane) { return 2 * lane + 1; });
    }
    return a;
  };
  const int bits = taps.fraction_bits;
  in_fours(in, out, [&](const Rows& from, const Rows& to) __attribute__((always_inline)) {
    const auto sums_of = [&](ptrdiff_t vector) __attribute__((always_inline)) {
      Sums sums{};
      u8x64 indexes = load<u8x64>(&picks[vector]), inputs[4];
      for (int r = 0; r < 4; ++r) inputs[r] = load<u8x64>(from[r] + starts[vector]);
      const auto add = [&](ptrdiff_t step) __attribute__((always_inline)) {
        const auto weight = load<i16x32>(&weights[vector * steps + step]);
        for (int r = 0; r < 4; ++r)
          sums[r] += (u32x16)dot_pairs(pick_widened(inputs[r], indexes), weight);
        indexes += uint8_t{2 * kLanesPerOutput};
      };
      add(0);
      for (ptrdiff_t step = 1; step < steps; ++step) add(step);
      return sums;
    };
    for (ptrdiff_t x = 0, first = 0; first < vectors; x += 16, first += kLanesPerOutput) {
      Sums sums = sums_of(first);
      if constexpr (kLanesPerOutput >= 2) sums = folded(sums, sums_of(first + 1));
      if constexpr (kLanesPerOutput == 4)
        sums = folded(sums, folded(sums_of(first + 2), sums_of(first + 3)));
      const auto row = [&](int r) { return (i32x16)(sums[r] + (1 << (bits - 1))) >> bits; };
      const auto mixed = (u32x16)narrow(narrow(row(0), row(1)), narrow(row(2), row(3)));
      const u32x16 rows = permute(mixed, mixed, [](int lane) { return lane % 4 * 4 + lane / 4; });
      store_quarters({to[0] + x, to[1] + x, to[2] + x, to[3] + x}, (u8x64)rows);
    }
  });
}

inline void by_unsplit_weights(const Image& in, const Taps& taps, const Image& out) {
  const auto fits = [&](int lanes) { return spread(taps, 16 / lanes) + taps.count <= 64; };
  if (fits(1)) return by_shuffle<1>(in, taps, out);
  if (fits(2)) return by_shuffle<2>(in, taps, out);
  if (fits(4)) return by_shuffle<4>(in, taps, out);
  by_dot(in, taps, out);
}

}  // namespace feedline::across
