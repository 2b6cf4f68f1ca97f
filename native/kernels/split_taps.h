// Taps whose weights are split into two bytes each, as 128 x coarse + fine. Sums then fit in 16
// bits, so a vector holds twice as many, and they round exactly as the 32-bit sums do.
#pragma once

#include <vector>

#include "kernels/taps.h"
#include "simd.h"

namespace feedline {

// For eight outputs. An entry has the signed bytes of a pair of taps.
struct SplitGroup {
  uint16_t minus_coarse[2][8];  // Negated, as a signed byte reaches -128 but not 128.
  uint16_t fine[2][8];
};

// Empty unless every sum fits, as it does for bilinear enlargements and reductions up to 2.
std::vector<SplitGroup> split_weights(const Taps& taps);

// The weights of the outputs in a vector, which has two bytes for each.
template <int kPairs, class Bytes = simd::u8x32>
struct SplitWeights {
  Bytes minus_coarse[kPairs], fine[kPairs];

  // `inputs(pair)` gives each output's two input pixels for that pair of taps.
  template <class Inputs>
  [[gnu::always_inline]] auto apply(Inputs inputs) const {
    decltype(simd::dot_bytes(Bytes{}, Bytes{})) minus_coarse_sum{}, fine_sum{};
    for (int pair = 0; pair < kPairs; ++pair) {
      const Bytes pixels = inputs(pair);
      minus_coarse_sum += simd::dot_bytes(pixels, minus_coarse[pair]);
      fine_sum += simd::dot_bytes(pixels, fine[pair]);
    }
    return simd::scale((fine_sum >> 7) - minus_coarse_sum, 256);
  }
};

}  // namespace feedline
