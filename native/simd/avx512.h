// Vectors of 64 bytes, for the few kernels that have an AVX-512 form. The operations are those of
// avx2.h. What they do "in halves" there, they do in each 16-byte quarter here.
// Some intrinsics get a mask of all ones, as GCC 12 wrongly warns about their unmasked forms.
#pragma once

#include <array>

#include "simd/avx2.h"

namespace feedline::simd {

using u8x64 = uint8_t __attribute__((vector_size(64)));
using i16x32 = int16_t __attribute__((vector_size(64)));
using u16x32 = uint16_t __attribute__((vector_size(64)));
using i32x16 = int32_t __attribute__((vector_size(64)));
using u32x16 = uint32_t __attribute__((vector_size(64)));
using u64x8 = uint64_t __attribute__((vector_size(64)));

// Lane i is lane `from(i)` of a followed by b. `from` is evaluated while compiling.
template <class V, class From>
[[gnu::always_inline]] inline V permute(V a, V b, From) {
  return [&]<int... kLane>(std::integer_sequence<int, kLane...>) {
    return __builtin_shufflevector(a, b, From{}(kLane)...);
  }(std::make_integer_sequence<int, sizeof a / sizeof a[0]>{});
}

// table[index] over the whole vector.
inline u8x64 pick_anywhere(u8x64 table, u8x64 index) {
  return (u8x64)_mm512_maskz_permutexvar_epi8(-1, (__m512i)index, (__m512i)table);
}

// Widens table[index[2i]] to 16 bits. The odd bytes of `index` are ignored.
inline i16x32 pick_widened(u8x64 table, u8x64 index) {
  return (i16x32)_mm512_maskz_permutexvar_epi8(0x5555555555555555, (__m512i)index, (__m512i)table);
}

inline i32x16 dot_pairs(i16x32 a, i16x32 b) {
  return (i32x16)_mm512_madd_epi16((__m512i)a, (__m512i)b);
}

inline i16x32 dot_bytes(u8x64 a, u8x64 b) {
  return (i16x32)_mm512_maddubs_epi16((__m512i)a, (__m512i)b);
}

inline i16x32 narrow(i32x16 a, i32x16 b) {
  return (i16x32)_mm512_packs_epi32((__m512i)a, (__m512i)b);
}

inline u8x64 narrow(i16x32 a, i16x32 b) {
  return (u8x64)_mm512_packus_epi16((__m512i)a, (__m512i)b);
}

inline i16x32 upper_halves(i32x16 a, i32x16 b) {
  const __m512i picks = _mm512_set4_epi32(0x0F0E, 0x0B0A, 0x0706, 0x0302);
  return (i16x32)_mm512_mask_shuffle_epi8((__m512i)b, 0x3333333333333333, (__m512i)a, picks);
}

inline u16x32 magnitude(i16x32 a) { return (u16x32)_mm512_abs_epi16((__m512i)a); }

inline i16x32 scale(i16x32 a, int16_t fraction) {
  return (i16x32)_mm512_mulhrs_epi16((__m512i)a, _mm512_set1_epi16(fraction));
}

inline bool any(u64x8 bits) { return _mm512_test_epi64_mask((__m512i)bits, (__m512i)bits); }

inline void store_halves(void* low, void* high, u8x64 value) {
  store(low, _mm512_maskz_extracti64x4_epi64(-1, (__m512i)value, 0));
  store(high, _mm512_maskz_extracti64x4_epi64(-1, (__m512i)value, 1));
}

inline void store_quarters(std::array<uint8_t*, 4> to, u8x64 value) {
  store(to[0], _mm512_maskz_extracti32x4_epi32(-1, (__m512i)value, 0));
  store(to[1], _mm512_maskz_extracti32x4_epi32(-1, (__m512i)value, 1));
  store(to[2], _mm512_maskz_extracti32x4_epi32(-1, (__m512i)value, 2));
  store(to[3], _mm512_maskz_extracti32x4_epi32(-1, (__m512i)value, 3));
}

}  // namespace feedline::simd
