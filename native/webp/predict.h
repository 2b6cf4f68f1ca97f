// Predicts a macroblock from the pixels above it and to its left (RFC 6386, section 12).
#pragma once

#include "webp/planes.h"
#include "webp/transform.h"

namespace feedline::webp {

// Writes what prediction takes for the pixels outside the frame. Call it before each row.
void set_borders(const Planes& planes, int row, int columns);

// Writes the prediction plus the residuals. It needs the macroblock above and to the right too.
void reconstruct(const Planes& planes, int row, int column, const Macroblock& macroblock,
                 const Residuals& residuals);

}  // namespace feedline::webp
