// The AVX2 level, on which AVX-512 builds. Its comments say what each operation does on every
// level.
#pragma once

#include <immintrin.h>

#include "simd/vectors.h"

namespace feedline::simd {

inline u8x32 load_halves(const void* low, const void* high) {
  return (u8x32)_mm256_loadu2_m128i((const __m128i*)high, (const __m128i*)low);
}

// The same 16 bytes in both halves.
inline u8x32 load_twice(const void* from) {
  return (u8x32)_mm256_broadcastsi128_si256(load<__m128i>(from));
}

// table[index] in halves; an index is below 16, or has its top bit set and gives zero.
inline u8x32 pick(u8x32 table, u8x32 index) {
  return (u8x32)_mm256_shuffle_epi8((__m256i)table, (__m256i)index);
}

// a[2i] * b[2i] + a[2i + 1] * b[2i + 1]
inline i32x8 dot_pairs(i16x16 a, i16x16 b) {
  return (i32x8)_mm256_madd_epi16((__m256i)a, (__m256i)b);
}

// Saturates a's lanes and then b's to the narrower type, in halves.
inline i16x16 narrow(i32x8 a, i32x8 b) {
  return (i16x16)_mm256_packs_epi32((__m256i)a, (__m256i)b);
}

inline u8x32 narrow(i16x16 a, i16x16 b) {
  return (u8x32)_mm256_packus_epi16((__m256i)a, (__m256i)b);
}

// The upper 16 bits of a[0], b[0], a[1], b[1] and so on.
inline i16x16 upper_halves(i32x8 a, i32x8 b) {
  return (i16x16)_mm256_blend_epi16(_mm256_srli_epi32((__m256i)a, 16), (__m256i)b, 0xAA);
}

inline void store_halves(void* low, void* high, u8x32 value) {
  _mm256_storeu2_m128i((__m128i*)high, (__m128i*)low, (__m256i)value);
}

// Bit i is the top bit of byte i.
inline uint32_t top_bits(u8x32 bytes) { return _mm256_movemask_epi8((__m256i)bytes); }

inline bool any(u64x4 bits) { return !_mm256_testz_si256((__m256i)bits, (__m256i)bits); }

inline u16x16 magnitude(i16x16 a) { return (u16x16)_mm256_abs_epi16((__m256i)a); }

// a * fraction / 2^15, with halves rounded up. The fraction is not -2^15.
inline i16x16 scale(i16x16 a, int16_t fraction) {
  return (i16x16)_mm256_mulhrs_epi16((__m256i)a, _mm256_set1_epi16(fraction));
}

inline i16x16 widen16(const uint8_t* from) {
  return (i16x16)_mm256_cvtepu8_epi16(load<__m128i>(from));
}

inline i32x8 widen8(const uint8_t* from) {
  return (i32x8)_mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i*)from));
}

// Truncates. NaN and whatever else does not fit give INT32_MIN. Processors differ in that, so
// __builtin_convertvector is only for values that are known to fit.
inline i32x8 to_ints(f32x8 value) { return (i32x8)_mm256_cvttps_epi32((__m256)value); }

// Stores to aligned memory without reading it into the cache first, where the level can.
inline void stream(void* to, u8x32 value) { _mm256_stream_si256((__m256i*)to, (__m256i)value); }

// Makes streamed stores visible to other threads.
inline void finish_streaming() { _mm_sfence(); }

// Rounds to the nearest float16, ties to even.
inline u16x8 to_float16(f32x8 value) {
  return (u16x8)_mm256_cvtps_ph((__m256)value, _MM_FROUND_TO_NEAREST_INT);
}

inline f32x8 from_float16(u16x8 half) { return (f32x8)_mm256_cvtph_ps((__m128i)half); }

}  // namespace feedline::simd
