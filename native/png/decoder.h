// Decodes PNGs down to the last row that is wanted.
#pragma once

#include "array.h"
#include "geometry.h"
#include "jpeg/scratch.h"
#include "png/header.h"
#include "png/unfilter.h"

namespace feedline::png {

// Fills `out` from the start of a raw deflate stream. False if the stream is damaged or short.
using Inflater = bool (*)(Bytes stream, std::span<uint8_t> out);

// Call it before any thread decodes. Until then, every file is declined.
void use_inflater(Inflater inflater);

// Holds the working memory of one thread. Results last until the next call, and have the size of
// the whole image, but only the window is filled. They are empty for a damaged file.
class Decoder {
 public:
  // The stored values. Indices get a byte each, and 16 bits stay two bytes, the higher one first.
  std::optional<Array> stored(const Header& header, Rect window);

  // For a plain file: grey, or red, green and blue, and then any alpha.
  std::optional<Array> shown(const Header& header, Rect window);

  void trim();

 private:
  Bytes deflate_stream(const Header& header);

  jpeg::Scratch<uint8_t> stream_, filtered_, values_, colours_;
};

}  // namespace feedline::png
