// From a macroblock's levels to what is added to its prediction (RFC 6386, section 14).
#pragma once

#include "webp/macroblock.h"

namespace feedline::webp {

// A vector for each block, with its 4 x 4 pixels row by row.
struct Residuals {
  simd::i16x16 luma[16], chroma[16];  // Only eight blocks of chroma count.
  bool has_luma;
};

// False if a coefficient is larger than any image gives. libwebp's result would then depend on
// the processor.
bool transform(const Macroblock& macroblock, Residuals& out);

}  // namespace feedline::webp
