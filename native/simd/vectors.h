// The vector types, and what every level does with them in the same way.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>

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

#if defined(__AVX2__)
inline constexpr size_t kRegisterBytes = 32;
#else
inline constexpr size_t kRegisterBytes = 16;
#endif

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
  using Lane = std::remove_reference_t<decltype(lanes[0])>;
  // From the loop, GCC sometimes inserts one lane at a time. Unlike adding, this keeps -0.0.
  if constexpr (kRegisterBytes >= 32 || sizeof(V) <= 16) return Lane(value) - V{};
  for (size_t i = 0; i < sizeof(V) / sizeof(Lane); ++i) lanes[i] = value;
  return lanes;
}

// GCC keeps both halves in registers only when they are copied in just these two ways.
template <class Half, class V>
[[gnu::always_inline]] inline Half half(V vector, int which) {
  Half both[2];
  std::memcpy(both, &vector, sizeof vector);
  return both[which];
}

template <class V, class Half>
[[gnu::always_inline]] inline V joined(Half low, Half high) {
  V vector;
  std::memcpy(&vector, &low, sizeof low);
  std::memcpy(reinterpret_cast<uint8_t*>(&vector) + sizeof low, &high, sizeof high);
  return vector;
}

// Applies an operation on 16-byte vectors in halves. Without AVX2, GCC splits arithmetic on wide
// vectors by itself, but would do shuffles and comparisons one lane at a time.
template <class Out, class V, class Operation>
[[gnu::always_inline]] inline Out in_halves(V a, V b, Operation operation) {
  typedef std::remove_reference_t<decltype(a[0])> Half __attribute__((vector_size(16)));
  return joined<Out>(operation(half<Half>(a, 0), half<Half>(b, 0)),
                     operation(half<Half>(a, 1), half<Half>(b, 1)));
}

template <class V, class Operation>
[[gnu::always_inline]] inline V lane_by_lane(V a, V b, Operation operation) {
  if constexpr (sizeof(V) > kRegisterBytes) {
    return in_halves<V>(a, b, operation);
  } else {
    return operation(a, b);
  }
}

// Both give b where either is NaN.
template <class V>
inline V min(V a, V b) {
  return lane_by_lane(a, b, [](auto x, auto y) { return x < y ? x : y; });
}

template <class V>
inline V max(V a, V b) {
  return lane_by_lane(a, b, [](auto x, auto y) { return x > y ? x : y; });
}

}  // namespace feedline::simd
