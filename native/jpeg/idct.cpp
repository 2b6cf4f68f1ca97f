// Ordering the instructions before registers are given out spares GCC many spills here.
#if !defined(__clang__)
#pragma GCC optimize("schedule-insns", "sched-pressure")
#endif

#include "jpeg/idct.h"

#if defined(FEEDLINE_AVX512)
#include "jpeg/idct_512.h"
#else
#include "jpeg/idct_256.h"
#endif

namespace feedline::jpeg {

BlockPair spread_steps(Bytes quantisation) {
  BlockPair steps;
  for (int k = 0; k < 64; ++k) {
    const int step = quantisation.size() == 64 ? quantisation[k]
                                               : quantisation[2 * k] << 8 | quantisation[2 * k + 1];
    steps.values[BlockPair::place(0, k)] = steps.values[BlockPair::place(1, k)] = step;
  }
  return steps;
}

[[gnu::flatten]] bool transform(BlockRow blocks, const BlockPair& steps, uint8_t* pixels,
                                ptrdiff_t stride) {
  // A store that misses the cache holds up all stores behind it.
  for (int row = 0; row < 8; ++row) {
    for (int x = 0; x < 8 * blocks.count; x += 64) __builtin_prefetch(pixels + row * stride + x, 1);
  }
  PairTransform transform_pair(steps);
  uint8_t odd[8][16];  // An odd count's first block is transformed twice, and one copy is kept.
  blocks.consume_pairs([&](const int16_t* left, const int16_t* right, int x)
                           __attribute__((always_inline)) {
                             x < 0 ? transform_pair(left, right, odd[0], 16)
                                   : transform_pair(left, right, pixels + 8 * x, stride);
                           });
  const bool sound = transform_pair.finish();
  if (blocks.count % 2) {
    for (int row = 0; row < 8; ++row) std::memcpy(pixels + row * stride, odd[row] + 8, 8);
  }
  return sound;
}

}  // namespace feedline::jpeg
