// Decodes windows of WebPs with libwebp, which stops at the last row that is wanted.
#pragma once

#include "array.h"
#include "geometry.h"
#include "jpeg/scratch.h"
#include "webp/header.h"

namespace feedline::webp {

// Writes a part of the image in Header::pixels as RGBA rows. The part starts at an even row and
// column. False if the data is damaged.
using Library = bool (*)(Bytes pixels, Rect part, std::span<uint8_t> out, int row_stride);

// Call it before any thread decodes. Until then, every file is declined.
void use_library(Library library);

// Holds the working memory of one thread.
class Decoder {
 public:
  // Red, green, blue and any alpha. The result lasts until the next call, and has the size of the
  // whole image, but only the window is filled. It is empty for a damaged file.
  std::optional<Array> decode(const Header& header, Rect window);

  void trim() { pixels_.trim(); }

 private:
  jpeg::Scratch<uint8_t> pixels_;
};

}  // namespace feedline::webp
