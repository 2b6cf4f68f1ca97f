#pragma once

#include "array.h"
#include "geometry.h"

namespace feedline {

// Blends a region of packed bytes on white, in place and as Pillow's alpha_composite does. Gives
// the pixels without their alpha, which is the last of two or four channels. Others pass unchanged.
Array on_white(Array pixels, Rect region);

}  // namespace feedline
