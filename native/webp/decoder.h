// Decodes windows of WebPs, down to the last row that is wanted.
#pragma once

#include "array.h"
#include "image.h"
#include "jpeg/scratch.h"
#include "webp/header.h"
#include "webp/macroblock_reader.h"

namespace feedline::webp {

// libwebp, which writes a part of the image in Header::pixels as RGBA rows. The part starts at an
// even row and column. False if the data is damaged.
using Library = bool (*)(Bytes pixels, Rect part, std::span<uint8_t> out, int row_stride);

// Call it before any thread decodes. Until then, the files that need it are declined.
void use_library(Library library);

// Holds the working memory of one thread. Results are empty for a damaged file.
class Decoder {
 public:
  // For a file that has a `frame`.
  std::optional<Image> lossy(const Header& header, Rect window, Scratch& scratch);

  // Red, green, blue and any alpha. The result lasts until the next call, and has the size of the
  // whole image, but only the window is filled.
  std::optional<Array> by_library(const Header& header, Rect window);

  void trim() { pixels_.trim(), smoothing_.trim(); }

 private:
  MacroblockReader reader_;
  jpeg::Scratch<uint8_t> pixels_;
  jpeg::Scratch<Smoothing> smoothing_;
};

}  // namespace feedline::webp
