// The vector steps that the full and the reduced inverse DCTs share.
#pragma once

#include "simd.h"

namespace feedline::jpeg {

using simd::i16x16, simd::i32x8, simd::u16x16, simd::u32x8, simd::u64x4, simd::u8x32;
using simd::zip_high, simd::zip_low;

// Sums wrap, because values are checked only afterwards.
[[gnu::always_inline]] inline u32x8 weigh(i16x16 pairs, int16_t first, int16_t second) {
  const auto weights = simd::splat<u32x8>(uint16_t(first) | uint32_t(uint16_t(second)) << 16);
  return (u32x8)simd::dot_pairs(pairs, (i16x16)weights);
}

#if defined(FEEDLINE_AVX512)
[[gnu::always_inline]] inline simd::u32x16 weigh(simd::i16x32 pairs, int16_t first,
                                                 int16_t second) {
  const auto weights =
      simd::splat<simd::u32x16>(uint16_t(first) | uint32_t(uint16_t(second)) << 16);
  return (simd::u32x16)simd::dot_pairs(pairs, (simd::i16x32)weights);
}
#endif

// Transposes 4x4 groups of 32 bits, in halves.
[[gnu::always_inline]] inline void transpose(const i16x16* in, i16x16* out) {
  const auto a = (u64x4)zip_low((u32x8)in[0], (u32x8)in[1]),
             b = (u64x4)zip_low((u32x8)in[2], (u32x8)in[3]);
  const auto c = (u64x4)zip_high((u32x8)in[0], (u32x8)in[1]),
             d = (u64x4)zip_high((u32x8)in[2], (u32x8)in[3]);
  out[0] = (i16x16)zip_low(a, b);
  out[1] = (i16x16)zip_high(a, b);
  out[2] = (i16x16)zip_low(c, d);
  out[3] = (i16x16)zip_high(c, d);
}

}  // namespace feedline::jpeg
