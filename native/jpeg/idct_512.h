// The inverse DCT of two blocks in vectors of 64 bytes. A block fills two vectors, so two
// permutations take it from the file's order to the transform's. Only idct.cpp may include this.
#pragma once

#include "jpeg/idct_points.h"

namespace feedline::jpeg {

// For each lane of a block's two vectors, the coefficient that it holds. They are sorted by pair of
// rows, then by column and then by row, with rows and columns in BlockPair's order.
inline constexpr auto kCoefficientOfLane = [] {
  std::array<int, 64> coefficients{};
  for (int k = 0; k < 64; ++k) {
    const int place = BlockPair::place(0, k);
    coefficients[place % 64 + place / 64 * 8] = k;
  }
  return coefficients;
}();

class PairTransform {
  using i16x32 = simd::i16x32;
  using u16x32 = simd::u16x32;
  using i32x16 = simd::i32x16;
  using u64x8 = simd::u64x8;

 public:
  explicit PairTransform(const BlockPair& steps) {
    for (int half = 0; half < 2; ++half) {  // From the left block, into the order above.
      const auto part = [&](int first) { return simd::load<u64x8>(steps.values + first); };
      steps_[half] = (u16x32)simd::permute(part(32 * half), part(64 + 32 * half), [](int lane) {
        return lane / 4 * 4 + lane / 2 % 2 * 8 + lane % 2;
      });
    }
  }

  // A pair's second pass is put off until the next call or finish(). Each pass is a long chain of
  // instructions, and the processor can then overlap it with the next pair's first pass.
  [[gnu::always_inline]] void operator()(const int16_t* left, const int16_t* right, uint8_t* pixels,
                                         ptrdiff_t stride) {
    const Between next = first_pass(left, right);
    if (pixels_) second_pass();
    between_ = next, pixels_ = pixels, stride_ = stride;
  }

  // Writes the last pair. False if a value may have overflowed.
  [[gnu::always_inline]] bool finish() {
    if (pixels_) second_pass();
    return !simd::any((u64x8)(magnitudes_ >> 14));
  }

 private:
  using Between = std::array<i16x32, 4>;

  [[gnu::always_inline]] Between first_pass(const int16_t* left, const int16_t* right) {
    // Each vector has a pair of rows: eight columns of the left block, and then of the right.
    i16x32 in[4];
    const auto join = [](u64x8 a, u64x8 b, i16x32* to) {
      to[0] = (i16x32)__builtin_shufflevector(a, b, 0, 1, 2, 3, 8, 9, 10, 11);
      to[1] = (i16x32)__builtin_shufflevector(a, b, 4, 5, 6, 7, 12, 13, 14, 15);
    };
    join(dequantised<0>(left), dequantised<0>(right), in);
    join(dequantised<1>(left), dequantised<1>(right), in + 2);
    i32x16 out[8];
    transform_points(in, kColumnBias, out);

    i16x32 rows[4];
    for (int i = 0; i < 4; ++i) {
      rows[i] = simd::narrow(out[2 * i] >> kColumnShift, out[2 * i + 1] >> kColumnShift);
      magnitudes_ |= simd::magnitude(rows[i]);
    }
    Between made;
    to_column_pairs<0>(rows, &made[0]);
    to_column_pairs<1>(rows, &made[2]);
    return made;
  }

  template <int kHalf>
  [[gnu::always_inline]] u64x8 dequantised(const int16_t* block) const {
    const auto from = [](int lane) { return kCoefficientOfLane[32 * kHalf + lane]; };
    const auto early = simd::load<u16x32>(block), late = simd::load<u16x32>(block + 32);
    return (u64x8)(simd::permute(early, late, from) * steps_[kHalf]);
  }

  // Makes the two vectors of even or of odd columns. Their quarters have rows 0, 1, 4 and 5 of the
  // left and the right block, and then rows 2, 3, 6 and 7.
  template <int kOdd>
  [[gnu::always_inline]] static void to_column_pairs(const i16x32* rows, i16x32* pairs) {
    const auto quarters = [&](int first) {
      return (i32x16)simd::permute((u64x8)rows[first], (u64x8)rows[first + 1],
                                   [](int lane) { return lane / 2 * 4 + 2 * kOdd + lane % 2; });
    };
    const i32x16 upper = quarters(0), lower = quarters(2);
    static constexpr auto even = [](int lane) {
      return lane / 4 * 4 + lane / 2 % 2 * 16 + lane % 2 * 2;
    };
    pairs[0] = (i16x32)simd::permute(upper, lower, even);
    pairs[1] = (i16x32)simd::permute(upper, lower, [](int lane) { return even(lane) + 1; });
  }

  [[gnu::always_inline]] void second_pass() const {
    i32x16 columns[8];
    transform_points(between_.data(), kRowBias, columns);
    const auto [first, last] = to_pixels<u16x32>(columns);
    static constexpr auto upper = [](int lane) {
      const int row = lane / 4, side = lane / 2 % 2;
      return lane % 2 * 16 + row / 2 * 8 + side * 4 + row % 2;
    };
    const auto lower = [](int lane) { return upper(lane) + 2; };
    const auto write = [&](int top, i32x16 rows) {
      uint8_t* const to = pixels_ + top * stride_;
      simd::store_quarters({to, to + stride_, to + 2 * stride_, to + 3 * stride_},
                           (simd::u8x64)rows);
    };
    write(0, simd::permute(first, last, upper));
    write(4, simd::permute(first, last, lower));
  }

  u16x32 steps_[2], magnitudes_{};
  Between between_{};
  uint8_t* pixels_ = nullptr;
  ptrdiff_t stride_ = 0;
};

}  // namespace feedline::jpeg
