#include "png/header.h"

#include <algorithm>
#include <string_view>

#include "simd.h"

namespace feedline::png {
namespace {

constexpr std::string_view kSignature = "\x89PNG\r\n\x1a\n";
constexpr uint32_t kMaxSide = 1 << 24;
constexpr int kIndexed = 3;                         // A colour type.
constexpr int kChannels[] = {1, 0, 3, 1, 2, 0, 4};  // By colour type.

uint32_t big_endian(const uint8_t* at) { return __builtin_bswap32(simd::load<uint32_t>(at)); }

std::string_view text(Bytes bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

bool may_state_a_turn(const Chunk& chunk) {
  if (!chunk.is("tEXt") && !chunk.is("zTXt") && !chunk.is("iTXt")) return chunk.is("eXIf");
  const std::string_view all = text(chunk.content()), key = all.substr(0, all.find('\0'));
  return key.ends_with("exif") || key.ends_with("xmp");
}

}  // namespace

bool Chunk::is(const char (&name)[5]) const { return text(checked).starts_with(name); }

std::optional<Chunk> next_chunk(Bytes& rest) {
  if (rest.size() < 12 || big_endian(rest.data()) > rest.size() - 12) return {};
  const size_t length = big_endian(rest.data());
  const Chunk chunk{rest.subspan(4, 4 + length), big_endian(&rest[8 + length])};
  rest = rest.subspan(12 + length);
  return chunk;
}

std::optional<Header> parse_header(Bytes file) {
  if (!text(file).starts_with(kSignature)) return {};
  const Bytes chunks = file.subspan(kSignature.size());
  Bytes rest = chunks;
  std::optional<Chunk> chunk = next_chunk(rest);
  if (!chunk || !chunk->is("IHDR") || chunk->content().size() != 13) return {};
  const uint8_t* const fields = chunk->content().data();
  const uint32_t width = big_endian(fields), height = big_endian(fields + 4);
  const int depth = fields[8], type = fields[9];
  if (std::min(width, height) == 0 || std::max(width, height) > kMaxSide) return {};
  if (type > 6 || !kChannels[type] || fields[10] || fields[11] || fields[12]) return {};
  if (type == kIndexed ? depth == 0 || 8 % depth != 0 : depth != 8 && depth != 16) return {};

  Header header{int(height), int(width), depth, kChannels[type]};
  enum { kBefore, kInside, kAfter } pixels = kBefore;
  while ((chunk = next_chunk(rest)) && !chunk->is("IEND")) {
    if (chunk->is("IDAT")) {
      if (std::exchange(pixels, kInside) == kAfter) return {};
      continue;
    }
    if (pixels == kInside) pixels = kAfter;
    if (chunk->is("IHDR") || chunk->is("acTL") || chunk->is("fcTL") || chunk->is("fdAT")) return {};
    if (chunk->is("PLTE") && type == kIndexed) {
      const size_t size = chunk->content().size();
      if (pixels != kBefore || size % 3 != 0 || size > 3 * 256) return {};
      header.palette = chunk->content();
    }
    header.has_transparent_colours |= chunk->is("tRNS");
    header.may_be_turned |= may_state_a_turn(*chunk);
  }
  if (!chunk || pixels == kBefore || (type == kIndexed && header.palette.empty())) return {};
  header.chunks = chunks.first(chunks.size() - rest.size());
  return header;
}

}  // namespace feedline::png
