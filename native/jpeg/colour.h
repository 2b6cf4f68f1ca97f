// Chroma upsampling and the conversion to RGB, with libjpeg's rounding. Rows are handled in whole
// vectors, so up to 63 pixels more than asked for are read and written.
#pragma once

#include <cstdint>

namespace feedline::jpeg {

// Doubles a row across by libjpeg's "fancy" triangle filter, which also reads the samples before
// and after it. `far` is the neighbouring row when rows are doubled too, and otherwise null.
void upsample(const uint8_t* near, const uint8_t* far, int width, uint8_t* out);

// Turns Y, Cb and Cr into red, green and blue in place.
void to_rgb(uint8_t* y, uint8_t* cb, uint8_t* cr, int width);

}  // namespace feedline::jpeg
