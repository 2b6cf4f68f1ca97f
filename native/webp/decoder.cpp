#include "webp/decoder.h"

namespace feedline::webp {
namespace {

Library library = nullptr;

// A lossy file has one colour for each 2 x 2 pixels, which is blended with its neighbours. libwebp
// takes a part's edges for the image's, so the outermost pixels of a part may be wrong.
Rect with_margin(Rect window, const Header& header) {
  const int top = (window.top - 1) & ~1, left = (window.left - 1) & ~1;
  return intersection({top, left, window.bottom() + 1 - top, window.right() + 1 - left},
                      {0, 0, header.height, header.width});
}

}  // namespace

void use_library(Library given) { library = given; }

std::optional<Array> Decoder::decode(const Header& header, Rect window) {
  const Rect part = with_margin(window, header);
  const int stride = 4 * header.width;
  const size_t size = size_t(part.bottom()) * stride;
  const Array image{pixels_.reserve(size), Dtype::u8, header.height, header.width,
                    header.channels(),     stride,    4,             1};
  const std::span out(image.at(part.top, part.left, 0), image.data + size);
  if (!library || !library(header.pixels, part, out, stride)) return {};
  return image;
}

}  // namespace feedline::webp
