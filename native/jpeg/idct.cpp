// Ordering the instructions before registers are given out spares GCC many spills here.
#if !defined(__clang__)
#pragma GCC optimize("schedule-insns", "sched-pressure")
#endif

#include "jpeg/idct.h"

#include "jpeg/idct_math.h"

namespace feedline::jpeg {
namespace {

constexpr int kColumnShift = 11, kRowShift = 18;
constexpr uint32_t kColumnBias = 1 << (kColumnShift - 1);
constexpr uint32_t kRowBias = (1 << (kRowShift - 1)) + (128 << kRowShift);

// Eight transforms of eight points, from the inputs (0, 4), (2, 6), (1, 3) and (5, 7). libjpeg
// rounds only at the end, so multiplying out its butterflies changes no bit.
[[gnu::always_inline]] inline void transform_points(const i16x16* in, uint32_t bias, i32x8* out) {
  const u32x8 sum = weigh(in[0], 8192, 8192) + bias, gap = weigh(in[0], 8192, -8192) + bias;
  const u32x8 outer = weigh(in[1], 10703, 4433), inner = weigh(in[1], 4433, -10704);
  const auto finish = [&](int point, u32x8 even, u32x8 odd) {
    out[point] = (i32x8)(even + odd);
    out[7 - point] = (i32x8)(even - odd);
  };
  finish(0, sum + outer, weigh(in[2], 11363, 9633) + weigh(in[3], 6437, 2260));
  finish(3, sum - outer, weigh(in[2], 2260, -6436) + weigh(in[3], 9633, -11363));
  finish(1, gap + inner, weigh(in[2], 9633, -2259) + weigh(in[3], -11362, -6436));
  finish(2, gap - inner, weigh(in[2], 6437, -11362) + weigh(in[3], 2261, 9633));
}

// The same when inputs 4 to 7 are zero, from the inputs (0, 2) and (1, 3).
[[gnu::always_inline]] inline void transform_low_points(i16x16 evens, i16x16 odds, uint32_t bias,
                                                        i32x8* out) {
  const auto finish = [&](int point, int16_t second, int16_t first, int16_t third) {
    const u32x8 even = weigh(evens, 8192, second) + bias, odd = weigh(odds, first, third);
    out[point] = (i32x8)(even + odd);
    out[7 - point] = (i32x8)(even - odd);
  };
  finish(0, 10703, 11363, 9633);
  finish(1, 4433, 9633, -2259);
  finish(2, -4433, 6437, -11362);
  finish(3, -10703, 2260, -6436);
}

// Scales and writes four rows of both blocks, which come as one vector for each column.
[[gnu::always_inline]] inline void write_rows(const i32x8* columns, uint8_t* row,
                                              ptrdiff_t stride) {
  const auto two = [&](int x) {
    return simd::upper_halves(columns[x], columns[x + 1]) >> (kRowShift - 16);
  };
  const auto a = (u16x16)simd::narrow(two(0), two(4)), b = (u16x16)simd::narrow(two(2), two(6));
  const auto left = (u32x8)zip_low(a, b), right = (u32x8)zip_high(a, b);
  const auto write = [&](int y, u32x8 rows) {
    const u64x4 joined = simd::shuffle<0, 2, 1, 3>((u64x4)rows, (u64x4)rows);
    simd::store_halves(row + y * stride, row + (y + 1) * stride, (u8x32)joined);
  };
  write(0, zip_low(left, right));
  write(2, zip_high(left, right));
}

[[gnu::always_inline]] inline u32x8 dequantised(const int16_t* pair, const BlockPair& steps,
                                                int vector) {
  return (u32x8)(simd::load<u16x16>(pair + 16 * vector) *
                 simd::load<u16x16>(steps.values + 16 * vector));
}

// The transforms return the magnitudes of the values between their two passes, joined by "or".
[[gnu::always_inline]] inline u16x16 transform_all(const int16_t* pair, const BlockPair& steps,
                                                   uint8_t* pixels, ptrdiff_t stride) {
  i32x8 between[2][8];
  for (int half = 0; half < 2; ++half) {
    i16x16 in[4];
    for (int i = 0; i < 4; ++i) in[i] = (i16x16)dequantised(pair, steps, 4 * half + i);
    transform_points(in, kColumnBias, between[half]);
  }

  u16x16 magnitudes{};
  for (int top = 0; top < 8; top += 4) {
    i16x16 rows[4], in[4];
    for (int i = 0; i < 4; ++i) {
      rows[i] =
          simd::narrow(between[0][top + i] >> kColumnShift, between[1][top + i] >> kColumnShift);
      magnitudes |= simd::magnitude(rows[i]);
    }
    transpose(rows, in);
    i32x8 out[8];
    transform_points(in, kRowBias, out);
    write_rows(out, pixels + top * stride, stride);
  }
  return magnitudes;
}

// For blocks that use only their top left 4x4 coefficients, as most chroma does.
[[gnu::always_inline]] inline u16x16 transform_low(const int16_t* pair, const BlockPair& steps,
                                                   uint8_t* pixels, ptrdiff_t stride) {
  const auto low_columns = [&](int vector) {
    return simd::two_of_each<0, 2, 0, 1>(dequantised(pair, steps, vector),
                                         dequantised(pair, steps, 4 + vector));
  };
  i32x8 between[8];
  transform_low_points((i16x16)(low_columns(0) | low_columns(1) << 16), (i16x16)low_columns(2),
                       kColumnBias, between);

  u16x16 magnitudes{};
  for (int top = 0; top < 8; top += 4) {
    const auto two_rows = [&](int y) {
      const i16x16 rows = simd::narrow(between[y] >> kColumnShift, between[y + 1] >> kColumnShift);
      magnitudes |= simd::magnitude(rows);
      return (u32x8)rows;
    };
    const u32x8 upper = two_rows(top), lower = two_rows(top + 2);
    i32x8 out[8];
    transform_low_points((i16x16)simd::two_of_each<0, 2, 0, 2>(upper, lower),
                         (i16x16)simd::two_of_each<1, 3, 1, 3>(upper, lower), kRowBias, out);
    write_rows(out, pixels + top * stride, stride);
  }
  return magnitudes;
}

// All ones in the places of the coefficients that transform_low leaves out.
constexpr BlockPair kHigh = [] {
  BlockPair high{};
  for (int k = 0; k < 64; ++k) {
    const bool left_out = kZigzag[k] / 8 >= 4 || kZigzag[k] % 8 >= 4;
    high.values[BlockPair::place(0, k)] = high.values[BlockPair::place(1, k)] = -left_out;
  }
  return high;
}();

[[gnu::always_inline]] inline u16x16 transform_pair(const int16_t* pair, const BlockPair& steps,
                                                    uint8_t* pixels, ptrdiff_t stride) {
  const auto vector = [](const int16_t* values, int i) {
    return simd::load<u64x4>(values + 16 * i);
  };
  u64x4 high{};
  for (int i : {0, 4}) {  // The first two vectors of each half have the same mask.
    high |= ((vector(pair, i) | vector(pair, i + 1)) & vector(kHigh.values, i)) |
            (vector(pair, i + 2) & vector(kHigh.values, i + 2)) | vector(pair, i + 3);
  }
  return simd::any(high) ? transform_all(pair, steps, pixels, stride)
                         : transform_low(pair, steps, pixels, stride);
}

}  // namespace

BlockPair spread_steps(Bytes quantisation) {
  BlockPair steps;
  for (int k = 0; k < 64; ++k) {
    const int step = quantisation.size() == 64 ? quantisation[k]
                                               : quantisation[2 * k] << 8 | quantisation[2 * k + 1];
    steps.values[BlockPair::place(0, k)] = steps.values[BlockPair::place(1, k)] = step;
  }
  return steps;
}

bool transform(const int16_t* pairs, int count, const BlockPair& steps, uint8_t* pixels,
               ptrdiff_t stride) {
  // A store that misses the cache holds up all stores behind it.
  for (int row = 0; row < 8; ++row) {
    for (int x = 0; x < 8 * count; x += 64) __builtin_prefetch(pixels + row * stride + x, 1);
  }
  u16x16 magnitudes{};
  if (count % 2) {
    uint8_t both[8][16];
    magnitudes = transform_pair(pairs, steps, both[0], 16);
    pairs += BlockPair::kSize;
    for (int row = 0; row < 8; ++row) std::memcpy(pixels + row * stride, both[row] + 8, 8);
    pixels += 8;
  }
  for (int i = 0; i < count / 2; ++i) {
    magnitudes |= transform_pair(pairs + i * BlockPair::kSize, steps, pixels + 16 * i, stride);
  }
  return !simd::any((u64x4)(magnitudes >> 14));
}

}  // namespace feedline::jpeg
