// Brings the caller's uint8 or float32 pixels into a program.
#pragma once

#include "array.h"
#include "image.h"

namespace feedline {

Shape shape_of(const Array& pixels);

Image read(const Array& pixels, Rect region, Scratch& scratch);

// Shuffled small images each start with a cache miss, which the sample before can hide.
void prefetch_start(const Array* pixels);

}  // namespace feedline
