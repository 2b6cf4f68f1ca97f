// Mixing the images of a finished batch with each other, in place.
#pragma once

#include <span>

#include "array.h"

namespace feedline {

// Image i becomes own * itself + (1 - own) * image partners[i], as that was before the call.
// `partners` is a permutation. Each image's last axis is contiguous, and its axes mean nothing.
void mix(std::span<const Array> images, std::span<const int> partners, double own);

}  // namespace feedline
