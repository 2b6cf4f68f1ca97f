// The thin vector layer. Kernels use the compiler's vector types, whose operators work on every
// target; the few operations that have no operator are defined here, once for each SIMD level.
// Operations named "in halves" treat a vector as two independent 16-byte halves, which is what
// AVX2 does natively and what a pair of 128-bit registers does for free.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>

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

// Applies an operation on 16-byte vectors in halves. Without AVX2, GCC splits arithmetic on wide
// vectors by itself, but would do shuffles and comparisons one lane at a time.
template <class Out, class V, class Operation>
[[gnu::always_inline]] inline Out in_halves(V a, V b, Operation operation) {
  typedef std::remove_reference_t<decltype(a[0])> Half __attribute__((vector_size(16)));
  Half x[2], y[2];
  std::memcpy(x, &a, sizeof a);
  std::memcpy(y, &b, sizeof b);
  const decltype(operation(x[0], y[0])) halves[] = {operation(x[0], y[0]), operation(x[1], y[1])};
  return load<Out>(halves);
}

template <bool kHigh, class V, size_t... kLane>
[[gnu::always_inline]] inline V zip_lanes(V a, V b, std::index_sequence<kLane...>) {
  constexpr size_t kAll = sizeof...(kLane), kHalf = 16 / sizeof a[0];
  return __builtin_shufflevector(
      a, b, (kLane % 2 * kAll + kLane / kHalf * kHalf + kHigh * kHalf / 2 + kLane % kHalf / 2)...);
}

template <bool kHigh, class V>
[[gnu::always_inline]] inline V zip(V a, V b) {
  constexpr size_t kLanes = sizeof a / sizeof a[0];
#if defined(__AVX2__)
  return zip_lanes<kHigh>(a, b, std::make_index_sequence<kLanes>{});
#else
  return in_halves<V>(a, b, [](auto x, auto y) {
    return zip_lanes<kHigh>(x, y, std::make_index_sequence<kLanes / 2>{});
  });
#endif
}

// Interleaves the low or high lanes of a and b, in halves.
inline constexpr auto zip_low = []<class V>(V a, V b) { return zip<false>(a, b); };
inline constexpr auto zip_high = []<class V>(V a, V b) { return zip<true>(a, b); };

// Two lanes of a and then two of b, in halves.
template <int kA0, int kA1, int kB0, int kB1>
[[gnu::always_inline]] inline u32x8 two_of_each(u32x8 a, u32x8 b) {
#if defined(__AVX2__)
  return (u32x8)_mm256_shuffle_ps((__m256)a, (__m256)b, _MM_SHUFFLE(kB1, kB0, kA1, kA0));
#else
  return in_halves<u32x8>(a, b, [](auto x, auto y) {
    return __builtin_shufflevector(x, y, kA0, kA1, 4 + kB0, 4 + kB1);
  });
#endif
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
  const auto even = [](i16x16 of) { return (u32x8)((i32x8)((u32x8)of << 16) >> 16); };
  const auto odd = [](i16x16 of) { return (u32x8)((i32x8)of >> 16); };
  return (i32x8)(even(a) * even(b) + odd(a) * odd(b));
}

inline i16x16 narrow(i32x8 a, i32x8 b) {
  return in_halves<i16x16>(a, b, []<class Half>(Half x, Half y) {
    const auto clamp = [](Half of) {
      return (u16x8)min(max(of, Half{} + INT16_MIN), Half{} + INT16_MAX);
    };
    return __builtin_shufflevector(clamp(x), clamp(y), 0, 2, 4, 6, 8, 10, 12, 14);
  });
}

inline u8x32 narrow(i16x16 a, i16x16 b) {
  return in_halves<u8x32>(a, b, []<class Half>(Half x, Half y) {
    const auto clamp = [](Half of) { return (u8x16)min(max(of, Half{}), Half{} + 255); };
    return __builtin_shufflevector(clamp(x), clamp(y), 0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22,
                                   24, 26, 28, 30);
  });
}

inline i16x16 upper_halves(i32x8 a, i32x8 b) {
  return (i16x16)((u32x8)a >> 16 | ((u32x8)b & 0xFFFF0000));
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

inline bool any(u64x4 bits) { return bits[0] | bits[1] | bits[2] | bits[3]; }

inline u16x16 magnitude(i16x16 a) {
  const auto sign = (u16x16)(a >> 15);
  return ((u16x16)a ^ sign) - sign;
}

inline i16x16 scale(i16x16 a, int16_t fraction) {
  const i32x8 even = (i32x8)((u32x8)a << 16) >> 16, odd = (i32x8)a >> 16;
  return upper_halves((even * fraction + 16384) << 1, (odd * fraction + 16384) << 1);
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
