#include "kernels/resize.h"

#include <array>
#include <span>

#include "simd.h"

namespace feedline {
namespace {

using namespace simd;

// The largest distance from the first input of an output to that of the first in its group.
int spread(const Taps& taps, int group) {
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

#if defined(FEEDLINE_AVX512)
bool fits_split_windows(const Taps& taps) { return spread(taps, 32) + 2 <= 64; }

// For split weights. Each 32 outputs find a pair of taps in one window of 64 bytes.
template <int kPairs>
void across_split(const Image& in, const Taps& taps, std::span<const SplitGroup> groups,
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
#else
bool fits_split_windows(const Taps& taps) { return spread(taps, 8) + 2 <= 16; }

// For split weights. Each eight outputs find a pair of taps in one window of 16 bytes.
template <int kPairs>
void across_split(const Image& in, const Taps& taps, std::span<const SplitGroup> groups,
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
#endif

// For reductions up to about 4.6. A window is 16 bytes for each four outputs, or for each eight if
// kShared. It holds kPairs pairs of their taps, and one shuffle lines up a pair of eight outputs.
template <int kPairs, bool kShared>
void across_by_shuffle(const Image& in, const Taps& taps, const Image& out) {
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

// Adds neighbouring lanes: those of a and then those of b, in halves.
[[gnu::always_inline]] inline u32x8 fold(u32x8 a, u32x8 b) {
  return two_of_each<0, 2, 0, 2>(a, b) + two_of_each<1, 3, 1, 3>(a, b);
}

// For stronger reductions, where one output's taps fill kVectors vectors, or any number if that is
// zero.
template <int kVectors>
void across_by_dot(const Image& in, const Taps& taps, const Image& out) {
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

void across_floats(const Image& in, const Taps& taps, const Image& out) {
  for (int c = 0; c < in.shape.channels; ++c) {
    for (int y = 0; y < in.region.height; ++y) {
      const float* from = in.row<float>(c, in.region.top + y);
      for (int x = 0; x < taps.size(); ++x) {
        const float *inputs = from + taps.first[x], *weights = taps.weights(x);
        float sum = 0;
        for (ptrdiff_t tap = 0; tap < taps.count; ++tap) sum += inputs[tap] * weights[8 * tap];
        out.row<float>(c, y)[x] = sum;
      }
    }
  }
}

void across_bytes(const Image& in, const Taps& taps, const Image& out) {
  const auto pairs_in_window = [&](int outputs) { return (16 - spread(taps, outputs)) / 2; };
  const int pairs = taps.pairs();
  const int shared = pairs_in_window(8);
  if (const auto groups =
          fits_split_windows(taps) ? split_weights(taps) : std::vector<SplitGroup>();
      !groups.empty()) {
    return pairs == 1 ? across_split<1>(in, taps, groups, out)
                      : across_split<2>(in, taps, groups, out);
  }
  if (std::max(pairs, 2) <= std::min(shared, 3) && taps.fraction_bits == Taps::kUsualBits) {
    return pairs == 3 ? across_by_shuffle<3, true>(in, taps, out)
                      : across_by_shuffle<2, true>(in, taps, out);
  }
  const int room = std::min(pairs_in_window(4), pairs);
  if (room >= 3 && pairs != 4) return across_by_shuffle<3, false>(in, taps, out);
  if (room >= 2) return across_by_shuffle<2, false>(in, taps, out);
  if (room >= 1) return across_by_shuffle<1, false>(in, taps, out);
  if (taps.count <= 16) return across_by_dot<1>(in, taps, out);
  if (taps.count <= 32) return across_by_dot<2>(in, taps, out);
  across_by_dot<0>(in, taps, out);
}

}  // namespace

Image resize_across(const Image& in, const Taps& taps, Scratch& scratch) {
  Image out = scratch.image({in.region.height, taps.size(), in.shape.channels, in.shape.type});
  if (in.shape.type == Type::f32) {
    across_floats(in, taps, out);
  } else {
    across_bytes(in, taps, out);
  }
  return out;
}

void RowResizer::make_row(const Image& in, int channel, int row, uint8_t* to) const {
  const int count = taps_.count, width = in.region.width;
  if (in.shape.type == Type::u8) {
    return with_byte_rows(in, [&](auto rows) {
      const auto pixels = rows(row);
      for (int x = 0; x < width; x += 32) store(to + x, pixels(channel, x));
    });
  }
  const uint8_t* top = in.row(channel, in.region.top + taps_.first[row]);
  const float* weights = taps_.weights(row);
  const ptrdiff_t stride = in.row_stride;
  for (int x = 0; x < 4 * width; x += 32) {
    f32x8 sum = {};
    for (ptrdiff_t tap = 0; tap < count; ++tap) {
      sum += load<f32x8>(top + tap * stride + x) * weights[8 * tap];
    }
    store(to + x, sum);
  }
}

}  // namespace feedline
