// What the chunks of a WebP say about its pixels.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

namespace feedline::webp {

using Bytes = std::span<const uint8_t>;

inline uint32_t little_endian(Bytes bytes, size_t at, int size) {
  uint32_t value = 0;
  while (size--) value = value << 8 | bytes[at + size];
  return value;
}

// The bytes of a lossy frame's tag, start code and size.
inline constexpr size_t kFrameStart = 10;

// Points into the file.
struct Header {
  int height = 0, width = 0;
  bool has_alpha = false;
  int orientation = 1;  // The EXIF tag, 1 to 8.
  Bytes pixels = {};    // The chunk of colours, and any chunk of alpha before it.
  Bytes frame = {};     // The content of that chunk, if the file is lossy and has no alpha.

  int channels() const { return 3 + has_alpha; }
};

// Empty for a file that is cut off or animated, or whose chunks contradict one another.
std::optional<Header> parse_header(Bytes file);

}  // namespace feedline::webp
