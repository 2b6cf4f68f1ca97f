// The two passes of a separable resize. As in Pillow, uint8 is rounded between them.
#pragma once

#include "image.h"
#include "kernels/split_taps.h"
#include "kernels/taps.h"
#include "simd.h"

namespace feedline {

// Resizes the rows of in.region, which starts at the taps' reach, to taps.size() pixels.
Image resize_across(const Image& in, const Taps& taps, Scratch& scratch);

// One output row of bytes.
struct ByteRow {
  const uint8_t* top;
  ptrdiff_t row_stride, plane_stride;
  const int32_t* weights;
  int count, bits;

  // 32 pixels from x on.
  [[gnu::always_inline]] simd::u8x32 operator()(int channel, ptrdiff_t x) const {
    using namespace simd;
    const i32x8 half = splat<i32x8>(1 << (bits - 1));
    i32x8 sums[4] = {half, half, half, half};
    const auto add = [&](u8x32 upper, u8x32 lower, int tap) {
      const auto pair = (i16x16)splat<i32x8>(weights[4 * ptrdiff_t(tap)]);
      const u8x32 low = zip_low(upper, lower), high = zip_high(upper, lower);
      sums[0] += dot_pairs((i16x16)zip_low(low, u8x32{}), pair);
      sums[1] += dot_pairs((i16x16)zip_high(low, u8x32{}), pair);
      sums[2] += dot_pairs((i16x16)zip_low(high, u8x32{}), pair);
      sums[3] += dot_pairs((i16x16)zip_high(high, u8x32{}), pair);
    };
    const uint8_t* const from = top + channel * plane_stride + x;
    const auto pixels = [&](int tap) { return load<u8x32>(from + tap * row_stride); };
    int tap = 0;
    for (; tap + 1 < count; tap += 2) add(pixels(tap), pixels(tap + 1), tap);
    if (tap < count) add(pixels(tap), u8x32{}, tap);
    return narrow(narrow(sums[0] >> bits, sums[1] >> bits),
                  narrow(sums[2] >> bits, sums[3] >> bits));
  }
};

// The same with split weights.
template <int kPairs>
struct SplitRow {
  const uint8_t* rows[2 * kPairs];
  ptrdiff_t plane_stride;
  SplitWeights<kPairs> weights;

  [[gnu::always_inline]] simd::u8x32 operator()(int channel, ptrdiff_t x) const {
    using namespace simd;
    const auto pixels = [&](int tap) {
      return load<u8x32>(rows[tap] + channel * plane_stride + x);
    };
    const auto sixteen = [&](auto zip) {
      return weights.apply([&](int pair) { return zip(pixels(2 * pair), pixels(2 * pair + 1)); });
    };
    return narrow(sixteen(zip_low), sixteen(zip_high));
  }
};

// Makes output rows one at a time, so that the next op can take each from the first-level cache.
class RowResizer {
 public:
  explicit RowResizer(Taps taps) : taps_(std::move(taps)), split_(split_weights(taps_)) {}

  int height() const { return taps_.size(); }
  void make_row(const Image& in, int channel, int row, uint8_t* to) const;

  // Calls `use` with a function from the number of an output row to its ByteRow or SplitRow.
  template <class Use>
  void with_byte_rows(const Image& in, Use use) const {
    if (split_.empty()) return use([&](int row) { return byte_row(in, row); });
    if (taps_.pairs() == 1) return use([&](int row) { return split_row<1>(in, row); });
    use([&](int row) { return split_row<2>(in, row); });
  }

 private:
  ByteRow byte_row(const Image& in, int row) const {
    return {in.row(0, in.region.top + taps_.first[row]),
            in.row_stride,
            in.plane_stride,
            taps_.fixed(row),
            taps_.count,
            taps_.fraction_bits};
  }

  template <int kPairs>
  [[gnu::always_inline]] SplitRow<kPairs> split_row(const Image& in, unsigned row) const {
    using simd::splat, simd::u16x16, simd::u8x32;
    const SplitGroup& group = split_[row / 8];
    SplitRow<kPairs> made;
    made.plane_stride = in.plane_stride;
    for (int tap = 0; tap < 2 * kPairs; ++tap) {
      made.rows[tap] = in.row(0, in.region.top + taps_.first[row] + std::min(tap, taps_.count - 1));
    }
    for (int pair = 0; pair < kPairs; ++pair) {
      made.weights.minus_coarse[pair] = (u8x32)splat<u16x16>(group.minus_coarse[pair][row % 8]);
      made.weights.fine[pair] = (u8x32)splat<u16x16>(group.fine[pair][row % 8]);
    }
    return made;
  }

  Taps taps_;
  std::vector<SplitGroup> split_;
};

}  // namespace feedline
