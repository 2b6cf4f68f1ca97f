// The thin vector layer. Kernels use the compiler's vector types, whose operators work on every
// target; the few operations that have no operator are defined here, once for each SIMD level.
// Operations named "in halves" treat a vector as two independent 16-byte halves, which is what
// AVX2 does natively and what a pair of 128-bit registers does for free.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>

#if defined(__AVX2__)
#include <immintrin.h>
#endif

namespace feedline::simd {

using u8x8 = uint8_t __attribute__((vector_size(8)));
using u8x16 = uint8_t __attribute__((vector_size(16)));
using u8x32 = uint8_t __attribute__((vector_size(32)));
using i16x16 = int16_t __attribute__((vector_size(32)));
using u16x8 = uint16_t __attribute__((vector_size(16)));
using u16x16 = uint16_t __attribute__((vector_size(32)));
using i32x8 = int32_t __attribute__((vector_size(32)));
using u32x8 = uint32_t __attribute__((vector_size(32)));
using i64x4 = int64_t __attribute__((vector_size(32)));
using u64x4 = uint64_t __attribute__((vector_size(32)));
using i32x4 = int32_t __attribute__((vector_size(16)));
using f32x4 = float __attribute__((vector_size(16)));
using f64x4 = double __attribute__((vector_size(32)));
using f32x8 = float __attribute__((vector_size(32)));

// Every pixel row may be read this many bytes past either end, so loops need no scalar tail.
inline constexpr int kSlack = 64;

template <class V>
inline V load(const void* from) {
  V value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <class V>
inline void store(void* to, V value) {
  std::memcpy(to, &value, sizeof value);
}

template <class V, class T>
inline V splat(T value) {
  V lanes;
  for (size_t i = 0; i < sizeof(V) / sizeof(lanes[0]); ++i) lanes[i] = value;
  return lanes;
}

template <class V>
inline V min(V a, V b) {
  return a < b ? a : b;
}

template <class V>
inline V max(V a, V b) {
  return a > b ? a : b;
}

// Interleaves the low or high bytes of a and b, in halves.
inline u8x32 zip_low(u8x32 a, u8x32 b) {
  return __builtin_shufflevector(a, b, 0, 32, 1, 33, 2, 34, 3, 35, 4, 36, 5, 37, 6, 38, 7, 39, 16,
                                 48, 17, 49, 18, 50, 19, 51, 20, 52, 21, 53, 22, 54, 23, 55);
}

inline u8x32 zip_high(u8x32 a, u8x32 b) {
  return __builtin_shufflevector(a, b, 8, 40, 9, 41, 10, 42, 11, 43, 12, 44, 13, 45, 14, 46, 15, 47,
                                 24, 56, 25, 57, 26, 58, 27, 59, 28, 60, 29, 61, 30, 62, 31, 63);
}

#if defined(__AVX2__)

inline u8x32 load_halves(const void* low, const void* high) {
  return (u8x32)_mm256_loadu2_m128i((const __m128i*)high, (const __m128i*)low);
}

// table[index] in halves; an index with its top bit set gives zero.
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

inline void store_halves(void* low, void* high, u8x32 value) {
  _mm256_storeu2_m128i((__m128i*)high, (__m128i*)low, (__m256i)value);
}

// Bit i is the top bit of byte i.
inline uint32_t top_bits(u8x32 bytes) { return _mm256_movemask_epi8((__m256i)bytes); }

inline u16x16 magnitude(i16x16 a) { return (u16x16)_mm256_abs_epi16((__m256i)a); }

// a * fraction / 2^15, with halves rounded up.
inline i16x16 scale(i16x16 a, int16_t fraction) {
  return (i16x16)_mm256_mulhrs_epi16((__m256i)a, _mm256_set1_epi16(fraction));
}

inline i16x16 widen16(const uint8_t* from) {
  return (i16x16)_mm256_cvtepu8_epi16(load<__m128i>(from));
}

inline i32x8 widen8(const uint8_t* from) {
  return (i32x8)_mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i*)from));
}

#else

inline u8x32 load_halves(const void* low, const void* high) {
  uint8_t both[32];
  std::memcpy(both, low, 16);
  std::memcpy(both + 16, high, 16);
  return load<u8x32>(both);
}

inline u8x32 pick(u8x32 table, u8x32 index) {
  u8x32 out;
  for (int i = 0; i < 32; ++i) out[i] = index[i] & 0x80 ? 0 : table[(i & 16) + (index[i] & 15)];
  return out;
}

inline i32x8 dot_pairs(i16x16 a, i16x16 b) {
  u32x8 out;
  for (int i = 0; i < 8; ++i) {
    out[i] = uint32_t(a[2 * i] * b[2 * i]) + uint32_t(a[2 * i + 1] * b[2 * i + 1]);
  }
  return (i32x8)out;
}

inline i16x16 narrow(i32x8 a, i32x8 b) {
  i16x16 out;
  for (int i = 0; i < 16; ++i) {
    out[i] = std::clamp<int32_t>((i & 4 ? b : a)[i / 8 * 4 + i % 4], INT16_MIN, INT16_MAX);
  }
  return out;
}

inline u8x32 narrow(i16x16 a, i16x16 b) {
  u8x32 out;
  for (int i = 0; i < 32; ++i)
    out[i] = std::clamp<int>((i & 8 ? b : a)[i / 16 * 8 + i % 8], 0, 255);
  return out;
}

inline void store_halves(void* low, void* high, u8x32 value) {
  std::memcpy(low, &value, 16);
  std::memcpy(high, reinterpret_cast<const uint8_t*>(&value) + 16, 16);
}

inline uint32_t top_bits(u8x32 bytes) {
  const u64x4 tops = (u64x4)bytes & 0x8080808080808080;
  uint32_t bits = 0;
  // The product gathers a word's eight top bits in its top byte.
  for (int i = 0; i < 4; ++i) bits |= tops[i] * 0x0002040810204081 >> 56 << 8 * i;
  return bits;
}

inline u16x16 magnitude(i16x16 a) {
  const auto sign = (u16x16)(a >> 15);
  return ((u16x16)a ^ sign) - sign;
}

inline i16x16 scale(i16x16 a, int16_t fraction) {
  i16x16 out;
  for (int i = 0; i < 16; ++i) out[i] = (a[i] * fraction + 16384) >> 15;
  return out;
}

inline i16x16 widen16(const uint8_t* from) {
  return __builtin_convertvector(load<u8x16>(from), i16x16);
}

inline i32x8 widen8(const uint8_t* from) {
  return __builtin_convertvector(load<u8x8>(from), i32x8);
}

#endif

// Stores to aligned memory without reading it into the cache first, where the level can.
inline void stream(void* to, u8x32 value) {
#if defined(__AVX2__)
  _mm256_stream_si256((__m256i*)to, (__m256i)value);
#else
  store(to, value);
#endif
}

// The four bytes at each of eight offsets.
inline i32x8 gather(const uint8_t* from, i32x8 offsets) {
#if defined(__AVX2__)
  return (i32x8)_mm256_i32gather_epi32((const int*)from, (__m256i)offsets, 1);
#else
  i32x8 out;
  for (int i = 0; i < 8; ++i) out[i] = load<int32_t>(from + offsets[i]);
  return out;
#endif
}

// Makes streamed stores visible to other threads.
inline void finish_streaming() {
#if defined(__AVX2__)
  _mm_sfence();
#endif
}

// Rounds to the nearest float16, ties to even.
inline u16x8 to_float16(f32x8 value) {
#if defined(__AVX2__)
  return (u16x8)_mm256_cvtps_ph((__m256)value, _MM_FROUND_TO_NEAREST_INT);
#else
  const u32x8 bits = (u32x8)value & 0x7FFFFFFF;
  // Adding one half leaves a subnormal result, correctly rounded, in the low bits.
  const u32x8 tiny = (u32x8)((f32x8)bits + 0.5f) - 0x3F000000;
  const u32x8 normal = (bits - (112 << 23) + 0xFFF + (bits >> 13 & 1)) >> 13;
  u32x8 half = bits < 113 << 23 ? tiny : min(normal, splat<u32x8>(0x7C00));
  half = bits > 0x7F800000 ? (bits >> 13 & 0x3FF) | 0x7E00 : half;
  return __builtin_convertvector(half | ((u32x8)value >> 16 & 0x8000), u16x8);
#endif
}

// Rounds to the nearest bfloat16, ties to even.
inline u16x8 to_bfloat16(f32x8 value) {
  const auto bits = (u32x8)value;
  const u32x8 rounded = value == value ? bits + 0x7FFF + (bits >> 16 & 1) : bits | 0x400000;
  return __builtin_convertvector(rounded >> 16, u16x8);
}

inline f32x8 from_float16(u16x8 half) {
#if defined(__AVX2__)
  return (f32x8)_mm256_cvtph_ps((__m128i)half);
#else
  const auto wide = __builtin_convertvector(half, u32x8);
  const u32x8 bits = (wide & 0x7FFF) << 13;
  // The product moves the exponent to its new bias, and makes subnormal halves normal.
  const u32x8 size = bits >= 0x7C00 << 13 ? bits | 0x7F800000 : (u32x8)((f32x8)bits * 0x1p112f);
  return (f32x8)(size | (wide & 0x8000) << 16);
#endif
}

inline f32x8 from_bfloat16(u16x8 half) {
  return (f32x8)(__builtin_convertvector(half, u32x8) << 16);
}

// Eight pixels of either type as floats.
inline f32x8 load_floats(const uint8_t* from) {
  return __builtin_convertvector(widen8(from), f32x8);
}

inline f32x8 load_floats(const float* from) { return load<f32x8>(from); }

// Saturates 32 values to bytes, in order.
inline u8x32 to_bytes(i32x8 a, i32x8 b, i32x8 c, i32x8 d) {
  const auto mixed = (u32x8)narrow(narrow(a, b), narrow(c, d));
  return (u8x32)__builtin_shufflevector(mixed, mixed, 0, 4, 1, 5, 2, 6, 3, 7);
}

}  // namespace feedline::simd
