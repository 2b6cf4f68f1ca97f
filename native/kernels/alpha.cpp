#include "kernels/alpha.h"

namespace feedline {
namespace {

template <int kChannels>
void blend_row(uint8_t* row, ptrdiff_t width) {
  for (ptrdiff_t x = 0; x < width; ++x) {
    uint8_t* const pixel = row + kChannels * x;
    const uint8_t alpha = pixel[kChannels - 1];
    // The alpha is overwritten too, as compilers vectorise only stores without gaps.
    for (int c = 0; c < kChannels; ++c) {
      pixel[c] = uint16_t(pixel[c] * alpha + 255 * (255 - alpha) + 127) / 255;
    }
  }
}

}  // namespace

Array on_white(Array pixels, Rect region) {
  if (pixels.channels % 2) return pixels;
  const auto blend = pixels.channels == 2 ? blend_row<2> : blend_row<4>;
  for (int y = region.top; y < region.bottom(); ++y)
    blend(pixels.at(y, region.left, 0), region.width);
  --pixels.channels;
  return pixels;
}

}  // namespace feedline
