// libjpeg's inverse DCTs that make 4x4, 2x2 or 1x1 pixels of a block.
#pragma once

#include "jpeg/idct.h"

namespace feedline::jpeg {

// The one pixel that stands for a whole block.
inline uint8_t mean_of_block(int16_t dc, int16_t step) {
  return std::clamp((dc * step + 4) >> 3, -128, 127) + 128;
}

// As `transform`, with `side` pixels for each eight. Values that no picture has give wrong pixels,
// but the same ones on every level.
void transform_reduced(int side, BlockRow blocks, const BlockPair& steps, uint8_t* pixels,
                       ptrdiff_t stride);

// The same with a side of 2, for `count` blocks that are BlockPairs already. When the count is odd,
// the first pair has only its right block.
void transform_to_2x2(const int16_t* pairs, int count, const BlockPair& steps, uint8_t* pixels,
                      ptrdiff_t stride);

}  // namespace feedline::jpeg
