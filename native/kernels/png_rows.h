// Undoes PNG's row filters for 8-bit files. A pixel's colours lie side by side in one vector.
#pragma once

#include <cstdint>
#include <span>

namespace feedline {

// `filtered` holds whole rows, each a filter type and `width` pixels of 1, 3 or 4 `channels`.
// `pixels` gets one byte for each pixel of one channel, and otherwise four. False if a row has an
// unknown type.
bool unfilter_png(std::span<const uint8_t> filtered, size_t width, int channels, uint8_t* pixels);

}  // namespace feedline
