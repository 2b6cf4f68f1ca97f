#include "kernels/split_taps.h"

namespace feedline {

std::vector<SplitGroup> split_weights(const Taps& taps) {
  using namespace simd;
  if (taps.count > 4 || taps.fraction_bits != Taps::kUsualBits) return {};
  std::vector<SplitGroup> groups(taps.groups());
  i32x8 largest{};
  for (int g = 0; g < taps.groups(); ++g) {
    i32x8 sums[5] = {};  // Of the weights before each tap.
    for (int pair = 0; pair < 2; ++pair) {
      const auto both = pair < taps.pairs() ? load<u32x8>(taps.fixed(8 * g) + 8 * pair) : u32x8{};
      sums[2 * pair + 1] = sums[2 * pair] + ((i32x8)(both << 16) >> 16);
      sums[2 * pair + 2] = sums[2 * pair + 1] + ((i32x8)both >> 16);
    }
    // The fine weights are the steps between the remainders of these sums. The middle remainder is
    // chosen near its neighbours, which keeps the steps small.
    const auto remainder = [](i32x8 sum, i32x8 near) {
      return ((sum - near + 64) & 127) + near - 64;
    };
    i32x8 remainders[5] = {};
    for (const int i : {1, 3, 4}) remainders[i] = remainder(sums[i], i32x8{});
    remainders[2] = remainder(sums[2], (remainders[1] + remainders[3]) >> 1);

    i32x8 coarse[4], fine[4], coarse_total{}, positive_fine{}, positive{};
    for (int tap = 0; tap < 4; ++tap) {
      fine[tap] = remainders[tap + 1] - remainders[tap];
      coarse[tap] = (sums[tap + 1] - sums[tap] - fine[tap]) >> 7;
      coarse_total += max(coarse[tap], -coarse[tap]);
      positive_fine += max(fine[tap], i32x8{});
      positive += max(sums[tap + 1] - sums[tap], i32x8{});
      largest = max(largest, max(fine[tap] + 1, 1 - coarse[tap]));  // Each must fit its byte.
    }
    largest = max(max(largest, coarse_total), max(positive_fine, positive_fine - remainders[4]));
    largest = max(largest, (positive + 63) >> 7);  // The two sums must also fit when joined.

    const auto put = [](uint16_t* to, i32x8 even, i32x8 odd) {
      store(to, __builtin_convertvector((even & 0xFF) | (odd & 0xFF) << 8, u16x8));
    };
    for (int pair = 0; pair < 2; ++pair) {
      put(groups[g].minus_coarse[pair], -coarse[2 * pair], -coarse[2 * pair + 1]);
      put(groups[g].fine[pair], fine[2 * pair], fine[2 * pair + 1]);
    }
  }
  // Pixels are under 256, so weights that come to 128 give a sum under 2^15.
  if (any((u64x4)((128 - largest) >> 31))) return {};
  return groups;
}

}  // namespace feedline
