#include "jpeg/idct.h"

namespace feedline::jpeg {
namespace {

using simd::i16x16, simd::i32x8, simd::u16x16, simd::u32x8, simd::u64x4, simd::u8x32;

constexpr int kColumnShift = 11, kRowShift = 18;

// Sums wrap, because values are checked only afterwards.
[[gnu::always_inline]] inline u32x8 weigh(i16x16 pairs, int16_t first, int16_t second) {
  const auto weights = simd::splat<u32x8>(uint16_t(first) | uint32_t(uint16_t(second)) << 16);
  return (u32x8)simd::dot_pairs(pairs, (i16x16)weights);
}

// Eight transforms of eight points, from the inputs (0, 4), (2, 6), (1, 3) and (5, 7). libjpeg
// rounds only at the end, so multiplying out its butterflies changes no bit.
template <int kShift, uint32_t kOffset>
[[gnu::always_inline]] inline void transform_points(const i16x16* in, i32x8* out) {
  constexpr uint32_t kBias = (1 << (kShift - 1)) + (kOffset << kShift);
  const u32x8 sum = weigh(in[0], 8192, 8192) + kBias, gap = weigh(in[0], 8192, -8192) + kBias;
  const u32x8 outer = weigh(in[1], 10703, 4433), inner = weigh(in[1], 4433, -10704);
  const auto finish = [&](int point, u32x8 even, u32x8 odd) {
    out[point] = (i32x8)(even + odd) >> kShift;
    out[7 - point] = (i32x8)(even - odd) >> kShift;
  };
  finish(0, sum + outer, weigh(in[2], 11363, 9633) + weigh(in[3], 6437, 2260));
  finish(3, sum - outer, weigh(in[2], 2260, -6436) + weigh(in[3], 9633, -11363));
  finish(1, gap + inner, weigh(in[2], 9633, -2259) + weigh(in[3], -11362, -6436));
  finish(2, gap - inner, weigh(in[2], 6437, -11362) + weigh(in[3], 2261, 9633));
}

// Transposes 4x4 groups of 32 bits, in halves.
[[gnu::always_inline]] inline void transpose(const i16x16* in, i16x16* out) {
  const auto low = [](i16x16 a, i16x16 b) {
    return (u64x4)__builtin_shufflevector((u32x8)a, (u32x8)b, 0, 8, 1, 9, 4, 12, 5, 13);
  };
  const auto high = [](i16x16 a, i16x16 b) {
    return (u64x4)__builtin_shufflevector((u32x8)a, (u32x8)b, 2, 10, 3, 11, 6, 14, 7, 15);
  };
  const u64x4 a = low(in[0], in[1]), b = low(in[2], in[3]);
  const u64x4 c = high(in[0], in[1]), d = high(in[2], in[3]);
  out[0] = (i16x16)__builtin_shufflevector(a, b, 0, 4, 2, 6);
  out[1] = (i16x16)__builtin_shufflevector(a, b, 1, 5, 3, 7);
  out[2] = (i16x16)__builtin_shufflevector(c, d, 0, 4, 2, 6);
  out[3] = (i16x16)__builtin_shufflevector(c, d, 1, 5, 3, 7);
}

// Returns the magnitudes of the values between the two passes, joined by "or".
[[gnu::always_inline]] inline u16x16 transform_pair(int16_t* pair, const BlockPair& steps,
                                                    uint8_t* pixels, ptrdiff_t stride) {
  i32x8 columns[2][8];
  for (int half = 0; half < 2; ++half) {
    i16x16 in[4];
    for (int i = 0; i < 4; ++i) {
      const int at = 64 * half + 16 * i;
      in[i] = (i16x16)(simd::load<u16x16>(pair + at) * simd::load<u16x16>(steps.values + at));
      simd::store(pair + at, i16x16{});
    }
    transform_points<kColumnShift, 0>(in, columns[half]);
  }

  u16x16 magnitudes{};
  for (int half = 0; half < 2; ++half) {
    i16x16 rows[4], in[4];
    for (int i = 0; i < 4; ++i) {
      rows[i] = simd::narrow(columns[0][4 * half + i], columns[1][4 * half + i]);
      magnitudes |= simd::magnitude(rows[i]);
    }
    transpose(rows, in);
    i32x8 out[8];
    transform_points<kRowShift, 128>(in, out);

    // Each half holds four columns of four rows, column by column.
    const u8x32 by_rows = {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15,
                           0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
    const auto bytes = [&](const i32x8* four) {
      const u8x32 packed =
          simd::narrow(simd::narrow(four[0], four[1]), simd::narrow(four[2], four[3]));
      return (u32x8)simd::pick(packed, by_rows);
    };
    const u32x8 left = bytes(out), right = bytes(out + 4);
    const auto upper = (u64x4)__builtin_shufflevector(left, right, 0, 8, 1, 9, 4, 12, 5, 13);
    const auto lower = (u64x4)__builtin_shufflevector(left, right, 2, 10, 3, 11, 6, 14, 7, 15);
    uint8_t* row = pixels + 4 * half * stride;
    simd::store_halves(row, row + stride, (u8x32)__builtin_shufflevector(upper, upper, 0, 2, 1, 3));
    simd::store_halves(row + 2 * stride, row + 3 * stride,
                       (u8x32)__builtin_shufflevector(lower, lower, 0, 2, 1, 3));
  }
  return magnitudes;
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

bool transform(int16_t* pairs, int count, const BlockPair& steps, uint8_t* pixels,
               ptrdiff_t stride) {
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
  return simd::top_bits((u8x32)(magnitudes >= 1 << 14)) == 0;
}

}  // namespace feedline::jpeg
