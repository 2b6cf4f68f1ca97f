// Steers the compiler in the loops over bits.
#pragma once

#include <cstddef>
#include <utility>

namespace feedline::jpeg {

// Hides where a value came from, so that the compiler uses it just as it is.
[[gnu::always_inline]] inline size_t opaque(size_t value) {
  asm("" : "+r"(value));
  return value;
}

// A loop whose index is a constant in each turn, so that arrays of lanes can live in registers.
// Stops when `body` returns false, and says whether it never did.
template <int kCount, class Body>
[[gnu::always_inline]] inline bool unroll_while(Body body) {
  return [&]<int... kIndex>(std::integer_sequence<int, kIndex...>) __attribute__((always_inline)) {
    return (body(std::integral_constant<int, kIndex>{}) && ...);
  }(std::make_integer_sequence<int, kCount>{});
}

template <int kCount, class Body>
[[gnu::always_inline]] inline void unroll(Body body) {
  unroll_while<kCount>([&](auto index)
                           __attribute__((always_inline)) { return body(index), true; });
}

}  // namespace feedline::jpeg
