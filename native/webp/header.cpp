#include "webp/header.h"

#include <string_view>

#include "jpeg/orientation.h"

namespace feedline::webp {
namespace {

using namespace std::string_view_literals;

// The flags of an extended header, apart from the one for animation.
enum Flag { kXmp = 4, kExif = 8, kAlpha = 16, kColourProfile = 32 };

bool starts_with(Bytes bytes, std::string_view start) {
  return std::string_view(reinterpret_cast<const char*>(bytes.data()), bytes.size())
      .starts_with(start);
}

struct Chunk {
  Bytes whole, content;

  bool is(std::string_view name) const { return starts_with(whole, name); }
};

// Takes a chunk off the front of `rest`, unless it is cut short.
std::optional<Chunk> next_chunk(Bytes& rest) {
  if (rest.size() < 8) return {};
  const size_t length = little_endian(rest, 4, 4), padded = 8 + length + length % 2;
  if (padded > rest.size()) return {};
  const Chunk chunk{rest.first(padded), rest.subspan(8, length)};
  rest = rest.subspan(padded);
  return chunk;
}

// The size that a chunk of colours states, and for a lossless one whether it has alpha.
std::optional<Header> stated_by(const Chunk& chunk) {
  const Bytes data = chunk.content;
  if (chunk.is("VP8L") && data.size() >= 5 && data[0] == 0x2F) {
    const uint32_t bits = little_endian(data, 1, 4);
    return Header{int(bits >> 14 & 0x3FFF) + 1, int(bits & 0x3FFF) + 1, bool(bits >> 28 & 1)};
  }
  if (chunk.is("VP8 ") && data.size() >= kFrameStart &&
      starts_with(data.subspan(3), "\x9D\x01\x2A")) {
    const int width = little_endian(data, 6, 2) & 0x3FFF;
    const int height = little_endian(data, 8, 2) & 0x3FFF;
    if (width && height) return Header{height, width};
  }
  return {};
}

// Takes the chunks that hold the pixels off the front of `rest`.
std::optional<Header> next_image(Bytes& rest) {
  const Bytes start = rest;
  std::optional<Chunk> chunk = next_chunk(rest);
  const bool has_alpha_chunk = chunk && chunk->is("ALPH");
  if (has_alpha_chunk) chunk = next_chunk(rest);
  std::optional<Header> header = chunk ? stated_by(*chunk) : std::nullopt;
  if (!header || (has_alpha_chunk && chunk->is("VP8L"))) return {};
  header->has_alpha |= has_alpha_chunk;
  if (!has_alpha_chunk && chunk->is("VP8 ")) header->frame = chunk->content;
  header->pixels = start.first(start.size() - rest.size());
  return header;
}

// `canvas` is the content of the VP8X chunk, and `rest` has the chunks after it.
std::optional<Header> parse_extended(Bytes canvas, Bytes rest) {
  if (canvas.size() != 10 || canvas[0] & ~(kXmp | kExif | kAlpha | kColourProfile)) return {};
  const int flags = canvas[0];
  std::optional<Header> header;
  std::optional<Bytes> exif, xmp;
  while (!rest.empty()) {
    if (starts_with(rest, "ALPH") || starts_with(rest, "VP8")) {
      if (header || !(header = next_image(rest))) return {};
      continue;
    }
    const std::optional<Chunk> chunk = next_chunk(rest);
    if (!chunk || chunk->is("ANIM") || chunk->is("ANMF")) return {};
    // As in Pillow, the first of each counts, and only if the flags announce it.
    if (chunk->is("EXIF") && flags & kExif && !exif) exif = chunk->content;
    if (chunk->is("XMP ") && flags & kXmp && !xmp) xmp = chunk->content;
  }
  if (!header || header->has_alpha != bool(flags & kAlpha) ||
      header->width != int(little_endian(canvas, 4, 3)) + 1 ||
      header->height != int(little_endian(canvas, 7, 3)) + 1) {
    return {};
  }
  Bytes tiff = exif.value_or(Bytes());
  while (starts_with(tiff, "Exif\0\0"sv)) tiff = tiff.subspan(6);  // Copied from a JPEG.
  header->orientation = jpeg::orientation(tiff, xmp.value_or(Bytes()));
  return header;
}

}  // namespace

std::optional<Header> parse_header(Bytes file) {
  const std::optional<Chunk> riff = starts_with(file, "RIFF") ? next_chunk(file) : std::nullopt;
  if (!riff || !starts_with(riff->content, "WEBPVP8")) return {};
  Bytes rest = riff->content.subspan(4);
  if (starts_with(rest, "VP8X")) {
    const std::optional<Chunk> canvas = next_chunk(rest);
    return canvas ? parse_extended(canvas->content, rest) : std::nullopt;
  }
  const std::optional<Header> header = next_image(rest);
  return rest.empty() ? header : std::nullopt;
}

}  // namespace feedline::webp
