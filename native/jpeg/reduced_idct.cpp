#include "jpeg/reduced_idct.h"

#include "jpeg/idct_math.h"
#include "jpeg/zigzag.h"

namespace feedline::jpeg {
namespace {

// Eight transforms to kSide points, from the inputs (0, 4), (2, 6), (1, 3) and (5, 7). Each point
// is the mean of two or four points of the full transform, in which some inputs cancel.
template <int kSide>
[[gnu::always_inline]] inline void transform_points(const i16x16* in, int shift, uint32_t level,
                                                    i32x8* out) {
  const uint32_t bias = (2 * level + 1) << (shift - 1);
  const u32x8 mean = weigh(in[0], 16384, 0) * (4 / kSide) + bias;
  const auto finish = [&](int point, u32x8 even, u32x8 odd) {
    out[point] = (i32x8)(even + odd) >> shift;
    out[kSide - 1 - point] = (i32x8)(even - odd) >> shift;
  };
  if constexpr (kSide == 2) {
    finish(0, mean, weigh(in[2], 29692, -10426) + weigh(in[3], 6967, -5906));
  } else {
    const u32x8 even = weigh(in[1], 15137, -6270);
    finish(0, mean + even, weigh(in[2], 20995, 7373) + weigh(in[3], -4926, -4176));
    finish(1, mean - even, weigh(in[2], 8697, -17799) + weigh(in[3], 11893, -1730));
  }
}

// Byte 16 x side + 4 x row + column of the result is that pixel of the left or right block.
template <int kSide>
[[gnu::always_inline]] inline u8x32 transform_pair(const int16_t* pair, const BlockPair& steps) {
  constexpr int kColumnShift = kSide == 2 ? 13 : 12, kRowShift = kColumnShift + 7;
  i32x8 between[2][4] = {}, columns[4] = {};
  i16x16 in[4], rows[4];
  for (int half = 0; half < 2; ++half) {
    for (int i = 0, at = 64 * half; i < 4; ++i, at += 16) {
      in[i] = (i16x16)(simd::load<u16x16>(pair + at) * simd::load<u16x16>(steps.values + at));
    }
    transform_points<kSide>(in, kColumnShift, 0, between[half]);
  }
  for (int y = 0; y < 4; ++y) rows[y] = simd::narrow(between[0][y], between[1][y]);
  transpose(rows, in);
  transform_points<kSide>(in, kRowShift, 128, columns);
  constexpr uint8_t kByRows[16] = {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
  const u8x32 bytes =
      simd::narrow(simd::narrow(columns[0], columns[1]), simd::narrow(columns[2], columns[3]));
  return simd::pick(bytes, simd::load_twice(kByRows));
}

// `x` is as in BlockRow::consume_pairs.
template <int kSide>
[[gnu::always_inline]] inline void write_pair(u8x32 made, int x, uint8_t* pixels,
                                              ptrdiff_t stride) {
  uint8_t both[2][4][4];
  simd::store(both, made);
  for (int y = 0; y < kSide; ++y) {
    if (x >= 0) std::memcpy(pixels + y * stride + x * kSide, both[0][y], kSide);
    std::memcpy(pixels + y * stride + (x + 1) * kSide, both[1][y], kSide);
  }
}

template <int kSide>
[[gnu::flatten]] void transform_row(BlockRow blocks, const BlockPair& steps, uint8_t* pixels,
                                    ptrdiff_t stride) {
  blocks.consume_pairs(
      [&](const int16_t* left, const int16_t* right, int x) __attribute__((always_inline)) {
        if constexpr (kSide == 1) {
          if (x >= 0) pixels[x] = mean_of_block(left[0], steps.values[0]);
          pixels[x + 1] = mean_of_block(right[0], steps.values[0]);
        } else {
          BlockPair pair;
          reorder(left, right, pair.values);
          write_pair<kSide>(transform_pair<kSide>(pair.values, steps), x, pixels, stride);
        }
      });
}

}  // namespace

void transform_reduced(int side, BlockRow blocks, const BlockPair& steps, uint8_t* pixels,
                       ptrdiff_t stride) {
  const auto row = side == 4 ? transform_row<4> : side == 2 ? transform_row<2> : transform_row<1>;
  row(blocks, steps, pixels, stride);
}

void transform_to_2x2(const int16_t* pairs, int count, const BlockPair& steps, uint8_t* pixels,
                      ptrdiff_t stride) {
  for (int x = -(count % 2); x < count; x += 2, pairs += BlockPair::kSize) {
    write_pair<2>(transform_pair<2>(pairs, steps), x, pixels, stride);
  }
}

}  // namespace feedline::jpeg
