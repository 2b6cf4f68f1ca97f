// Ordering the instructions before registers are given out lets more of them run at once.
#if !defined(__clang__)
#pragma GCC optimize("schedule-insns", "sched-pressure")
#endif

#include "jpeg/colour.h"

#include <array>

#include "simd.h"

namespace feedline::jpeg {
namespace {

using namespace simd;

#if defined(FEEDLINE_AVX512)
using WideBytes = u8x64;
using WideWords = i16x32;
#else
using WideBytes = u8x32;
using WideWords = i16x16;
#endif

// Two bytes, repeated.
WideBytes byte_pairs(int first, int second) {
  return (WideBytes)splat<WideWords>(int16_t(uint8_t(first) | uint8_t(second) << 8));
}

[[gnu::always_inline]] inline std::array<WideBytes, 2> interleave_16_bytes(WideBytes a,
                                                                           WideBytes b) {
#if defined(FEEDLINE_AVX512)
  const auto x = (u64x8)a, y = (u64x8)b;
  return {(u8x64)__builtin_shufflevector(x, y, 0, 1, 8, 9, 2, 3, 10, 11),
          (u8x64)__builtin_shufflevector(x, y, 4, 5, 12, 13, 6, 7, 14, 15)};
#else
  const auto x = (u64x4)a, y = (u64x4)b;
  return {(u8x32)shuffle<0, 1, 4, 5>(x, y), (u8x32)shuffle<2, 3, 6, 7>(x, y)};
#endif
}

struct Rgb {
  WideWords red, green, blue;
};

// `chroma` has Cb and Cr in turn, as signed bytes. These factors are shorter than libjpeg's, and
// give the same for every input.
[[gnu::always_inline]] inline Rgb convert(WideWords y, WideBytes chroma) {
  const auto weigh = [&](int cb, int cr) { return dot_bytes(byte_pairs(cb, cr), chroma); };
  // In units of 1/128. The factors take a byte each for their whole and fractional parts.
  const WideWords less_green = weigh(44, 91) + (weigh(13, 105) >> 8);
  return {y + scale(weigh(0, 2), 22971), y - scale(less_green, 256), y + scale(weigh(2, 0), 29033)};
}

}  // namespace

void upsample(const uint8_t* near, const uint8_t* far, int width, uint8_t* out) {
  const int16_t left_bias = far ? 8 : 4, right_bias = far ? 7 : 8;
  if (!far) far = near;
  constexpr ptrdiff_t kStep = sizeof(WideBytes);
  for (ptrdiff_t x = 0; 2 * x < width; x += kStep) {
    const auto doubled = [&](auto zip) {
      const auto column = [&](ptrdiff_t at, int weight) {
        return dot_bytes(zip(load<WideBytes>(near + at), load<WideBytes>(far + at)),
                         byte_pairs(3 * weight, weight));
      };
      const WideWords centre = column(x, 3);
      const WideWords left = centre + column(x - 1, 1) + left_bias,
                      right = centre + column(x + 1, 1) + right_bias;
      return (WideBytes)(left >> 4 | (right & 0xFF0) << 4);
    };
    const auto [first, second] = interleave_16_bytes(doubled(zip_low), doubled(zip_high));
    store(out + 2 * x, first);
    if (2 * x + kStep < width) store(out + 2 * x + kStep, second);
  }
}

void to_rgb(uint8_t* y, uint8_t* cb, uint8_t* cr, int width) {
  for (ptrdiff_t x = 0; x < width; x += sizeof(WideBytes)) {
    const WideBytes luma = load<WideBytes>(y + x), blue = load<WideBytes>(cb + x) ^ 0x80,
                    red = load<WideBytes>(cr + x) ^ 0x80;
    const Rgb low = convert((WideWords)zip_low(luma, WideBytes{}), zip_low(blue, red));
    const Rgb high = convert((WideWords)zip_high(luma, WideBytes{}), zip_high(blue, red));
    store(y + x, narrow(low.red, high.red));
    store(cb + x, narrow(low.green, high.green));
    store(cr + x, narrow(low.blue, high.blue));
  }
}

}  // namespace feedline::jpeg
