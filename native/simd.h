// The thin vector layer. Kernels use the compiler's vector types, whose operators work on every
// target; the few operations that have no operator are defined in simd/, once for each level.
// Operations named "in halves" treat a vector as two independent 16-byte halves, which is what
// AVX2 does natively and what a pair of 128-bit registers does for free.
#pragma once

#if defined(FEEDLINE_AVX512)
#include "simd/avx512.h"
#elif defined(__AVX2__)
#include "simd/avx2.h"
#elif defined(FEEDLINE_NEON)
#include "simd/neon.h"
#else
#include "simd/plain.h"
#endif

namespace feedline::simd {

// One half of a shuffle: its lanes from a, its lanes from b, and a choice between the two.
template <int kWhich, int... kFrom, class V, size_t... kLane>
[[gnu::always_inline]] inline auto half_of_shuffle(V a, V b, std::index_sequence<kLane...>) {
  typedef std::remove_reference_t<decltype(a[0])> Half __attribute__((vector_size(16)));
  constexpr int kHalf = sizeof...(kLane), kAll[] = {kFrom...};
  constexpr int kOwn[] = {kAll[kWhich * kHalf + kLane]...};
  const Half of_a =
      __builtin_shufflevector(half<Half>(a, 0), half<Half>(a, 1), kOwn[kLane] % (2 * kHalf)...);
  const Half of_b =
      __builtin_shufflevector(half<Half>(b, 0), half<Half>(b, 1), kOwn[kLane] % (2 * kHalf)...);
  return __builtin_shufflevector(of_a, of_b, (kOwn[kLane] < 2 * kHalf ? kLane : kHalf + kLane)...);
}

// __builtin_shufflevector, which GCC would do a lane at a time where a vector takes two registers.
template <int... kFrom, class V>
[[gnu::always_inline]] inline V shuffle(V a, V b) {
  if constexpr (sizeof(V) <= kRegisterBytes) {
    return __builtin_shufflevector(a, b, kFrom...);
  } else {
    constexpr std::make_index_sequence<sizeof...(kFrom) / 2> kLanes;
    return joined<V>(half_of_shuffle<0, kFrom...>(a, b, kLanes),
                     half_of_shuffle<1, kFrom...>(a, b, kLanes));
  }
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

// a[2i] * b[2i] + a[2i + 1] * b[2i + 1], with the bytes of b signed. The sum must fit in 16 bits.
[[gnu::always_inline]] inline i16x16 dot_bytes(u8x32 a, u8x32 b) {
#if defined(__AVX2__)
  return (i16x16)_mm256_maddubs_epi16((__m256i)a, (__m256i)b);
#else
  const i16x16 even = (i16x16)((u16x16)b << 8) >> 8, odd = (i16x16)b >> 8;
  return (i16x16)((u16x16)a & 0xFF) * even + (i16x16)((u16x16)a >> 8) * odd;
#endif
}

// Rounds to the nearest bfloat16, ties to even.
inline u16x8 to_bfloat16(f32x8 value) {
  const auto bits = (u32x8)value;
  const u32x8 rounded = value == value ? bits + 0x7FFF + (bits >> 16 & 1) : bits | 0x400000;
  return __builtin_convertvector(rounded >> 16, u16x8);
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
  return (u8x32)shuffle<0, 4, 1, 5, 2, 6, 3, 7>(mixed, mixed);
}

}  // namespace feedline::simd
