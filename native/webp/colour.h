// From a lossy frame's planes to RGB. The standard leaves this open, so it is done as in libwebp.
#pragma once

#include "image.h"
#include "webp/planes.h"

namespace feedline::webp {

// Fills the region of `out`, which starts at an even column. It reads one more sample of U and V
// on every side.
void to_rgb(const Planes& planes, const Image& out);

}  // namespace feedline::webp
