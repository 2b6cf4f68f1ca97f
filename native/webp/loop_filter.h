// Smooths the edges between blocks (RFC 6386, section 15).
#pragma once

#include "webp/frame_header.h"
#include "webp/planes.h"

namespace feedline::webp {

// Call it for each macroblock in turn, once nothing more is predicted from the planes. It changes
// up to three pixels of the macroblocks above and to the left.
void smooth(const Planes& planes, int row, int column, Smoothing smoothing, bool is_simple);

}  // namespace feedline::webp
