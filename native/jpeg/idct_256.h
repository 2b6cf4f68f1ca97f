// The inverse DCT of two blocks in vectors of 32 bytes. Only idct.cpp may include it, since
// idct_512.h defines the same names.
#pragma once

#include "jpeg/idct_points.h"
#include "jpeg/zigzag.h"

namespace feedline::jpeg {

// As transform_points, when inputs 4 to 7 are zero, from the inputs (0, 2) and (1, 3).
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
  const auto pixels = to_pixels<u16x16>(columns);
  const auto left = (u32x8)pixels[0], right = (u32x8)pixels[1];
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
inline constexpr BlockPair kHigh = [] {
  BlockPair high{};
  for (int k = 0; k < 64; ++k) {
    const bool left_out = kZigzag[k] / 8 >= 4 || kZigzag[k] % 8 >= 4;
    high.values[BlockPair::place(0, k)] = high.values[BlockPair::place(1, k)] = -left_out;
  }
  return high;
}();

class PairTransform {
 public:
  explicit PairTransform(const BlockPair& steps) : steps_(steps) {}

  [[gnu::always_inline]] void operator()(const int16_t* left, const int16_t* right, uint8_t* pixels,
                                         ptrdiff_t stride) {
    BlockPair pair;
    reorder(left, right, pair.values);
    const auto vector = [](const BlockPair& of, int i) {
      return simd::load<u64x4>(of.values + 16 * i);
    };
    u64x4 high{};
    for (int i : {0, 4}) {  // The first two vectors of each half have the same mask.
      high |= ((vector(pair, i) | vector(pair, i + 1)) & vector(kHigh, i)) |
              (vector(pair, i + 2) & vector(kHigh, i + 2)) | vector(pair, i + 3);
    }
    magnitudes_ |= simd::any(high) ? transform_all(pair.values, steps_, pixels, stride)
                                   : transform_low(pair.values, steps_, pixels, stride);
  }

  // Call it before reading the pixels. False if a value may have overflowed.
  bool finish() const { return !simd::any((u64x4)(magnitudes_ >> 14)); }

 private:
  const BlockPair& steps_;
  u16x16 magnitudes_{};
};

}  // namespace feedline::jpeg
