#include "webp/transform.h"

#include "webp/planes.h"

namespace feedline::webp {
namespace {

using namespace simd;

// Pixels give at most 2,040 and a rounding error. Up to this limit, every sum fits in 16 bits.
constexpr int kLargest = 2200;

// The zigzag position of each coefficient, row by row.
constexpr int kPositions[16] = {0, 1, 5, 6, 2, 4, 7, 12, 3, 8, 11, 13, 9, 10, 14, 15};

// The inverse Walsh-Hadamard transform, which gives each luma block its first coefficient.
bool luma_dc(const Macroblock& macroblock, i16x16& out) {
  const Steps steps = macroblock.segment->luma_dc;
  int values[16];
  for (int i = 0; i < 16; ++i) {
    const int level = macroblock.chroma.values[16 * kPositions[i] + Macroblock::kLumaDcBlock];
    values[i] =
        (level & Levels::kNegative ? Levels::kNegative - level : level) * (i ? steps.ac : steps.dc);
  }
  const auto pass = [](int& a, int& b, int& c, int& d) {
    const int outer = a + d, inner = b + c, outer_change = a - d, inner_change = b - c;
    a = outer + inner, b = outer_change + inner_change;
    c = outer - inner, d = outer_change - inner_change;
  };
  for (int x = 0; x < 4; ++x) pass(values[x], values[4 + x], values[8 + x], values[12 + x]);
  for (int* row = values; row < values + 16; row += 4) pass(row[0], row[1], row[2], row[3]);
  bool fits = true;
  for (int i = 0; i < 16; ++i) {
    out[i] = (values[i] + 3) >> 3;
    fits &= std::abs(values[i]) <= 8 * kLargest;
  }
  return fits;
}

// a + (a * fraction >> 16)
[[gnu::always_inline]] inline i16x16 plus_share(i16x16 a, int16_t fraction) {
  const u32x8 even = u32x8{} + uint16_t(fraction);
  return a + upper_halves(dot_pairs(a, (i16x16)even), dot_pairs(a, (i16x16)(even << 16)));
}

[[gnu::always_inline]] inline void dct_pass(i16x16& a, i16x16& b, i16x16& c, i16x16& d) {
  constexpr int16_t kCosine = 20091, kSine = 35468 - 65536;  // Of pi / 8, times root 2, less one.
  const i16x16 sum = a + c, change = a - c;
  const i16x16 outer = plus_share(b, kCosine) + plus_share(d, kSine);
  const i16x16 inner = plus_share(b, kSine) - plus_share(d, kCosine);
  a = sum + outer, b = change + inner, c = change - inner, d = sum - outer;
}

// The inverse DCT of all blocks at once, with one in each lane. `dc` is added to their first
// coefficients. Only the blocks whose lane is set in `used` need to fit.
bool inverse_dct(const Levels& levels, Steps steps, i16x16 dc, i16x16 used, i16x16* blocks) {
  i16x16 values[16], spare{};
  const int16_t most_dc = kLargest / steps.dc, most_ac = kLargest / steps.ac;
#pragma GCC unroll 16
  for (int i = 0; i < 16; ++i) {
    const auto level = load<i16x16>(levels.values + 16 * kPositions[i]);
    const i16x16 magnitude = level & INT16_MAX, sign = level >> 15;
    const int16_t step = i ? steps.ac : steps.dc, most = i ? most_ac : most_dc;
    spare |= most - magnitude;
    values[i] = ((magnitude ^ sign) - sign) * step;
  }
  values[0] += dc + 4;  // The 4 reaches every pixel, and rounds it.
#pragma GCC unroll 4
  for (int x = 0; x < 4; ++x) dct_pass(values[x], values[4 + x], values[8 + x], values[12 + x]);
#pragma GCC unroll 4
  for (int i = 0; i < 16; i += 4) dct_pass(values[i], values[i + 1], values[i + 2], values[i + 3]);
  transpose(values), transpose(values + 8);
#pragma GCC unroll 8
  for (int i = 0; i < 8; ++i) {
    const auto upper = (u64x4)(values[i] >> 3), lower = (u64x4)(values[8 + i] >> 3);
    blocks[i] = (i16x16)shuffle<0, 1, 4, 5>(upper, lower);
    blocks[8 + i] = (i16x16)shuffle<2, 3, 6, 7>(upper, lower);
  }
  return !any((u64x4)(spare >> 15 & used));
}

}  // namespace

bool transform(const Macroblock& macroblock, Residuals& out) {
  constexpr i16x16 kFirstEight = {1, 1, 1, 1, 1, 1, 1, 1};
  const Segment& segment = *macroblock.segment;
  i16x16 dc{};
  bool fits = !macroblock.has_luma_dc || luma_dc(macroblock, dc);
  if ((out.has_luma = macroblock.has_luma || any((u64x4)dc))) {
    fits &= inverse_dct(macroblock.luma, segment.luma, dc, i16x16{} + 1, out.luma);
  } else {
    std::fill_n(out.luma, 16, i16x16{});
  }
  if (macroblock.has_chroma) {
    fits &= inverse_dct(macroblock.chroma, segment.chroma, i16x16{}, kFirstEight, out.chroma);
  } else {
    std::fill_n(out.chroma, 8, i16x16{});
  }
  return fits;
}

}  // namespace feedline::webp
