// What the chunks of a PNG say about its pixels.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

namespace feedline::png {

using Bytes = std::span<const uint8_t>;

// Points into the file.
struct Header {
  int height = 0, width = 0;
  int depth = 0;       // Bits to a value.
  int channels = 0;    // As stored, with any alpha. An index into the palette is one.
  Bytes palette = {};  // Red, green and blue for each index; empty unless the pixels are indices.
  bool has_transparent_colours = false;  // Named in a chunk, as opposed to a channel of alpha.
  bool may_be_turned = false;            // Whether it has EXIF or XMP data.
  Bytes chunks = {};                     // From the first one up to the end marker.

  // Whether a viewer shows just its stored values or their palette colours, which have 8 bits.
  bool is_plain() const { return depth <= 8 && !has_transparent_colours && !may_be_turned; }
  int shown_channels() const { return palette.empty() ? channels : 3; }
  size_t bytes_of(size_t pixels) const { return (pixels * channels * depth + 7) / 8; }
};

struct Chunk {
  Bytes checked;  // The name and the content.
  uint32_t checksum;

  bool is(const char (&name)[5]) const;
  Bytes content() const { return checked.subspan(4); }
};

// Takes a chunk off the front of `rest`, unless it is cut short.
std::optional<Chunk> next_chunk(Bytes& rest);

// Empty for a file that is cut off, interlaced or animated, or grey with under 8 bits.
std::optional<Header> parse_header(Bytes file);

}  // namespace feedline::png
