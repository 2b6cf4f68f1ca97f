#include "png/decoder.h"

#include <cstring>

#include "records/crc32.h"

namespace feedline::png {
namespace {

constexpr size_t kMostInflation = 1032;  // Deflate takes two bits or more for 258 bytes.

Inflater inflate = nullptr;

// Two bytes that name deflate without a dictionary.
bool starts_as_zlib(Bytes stream) {
  return stream.size() > 2 && (stream[0] & 0x8F) == 8 && !(stream[1] & 0x20) &&
         (stream[0] << 8 | stream[1]) % 31 == 0;
}

// Gives each index a byte, in place.
void unpack(uint8_t* row, int width, int depth) {
  for (int x = width - 1; x >= 0; --x) {
    row[x] = uint8_t(row[x * depth / 8] << x * depth % 8) >> (8 - depth);
  }
}

Array as_array(const Header& header, Rows rows, int bytes) {
  return {rows.data, Dtype::u8, header.height, header.width, bytes, ptrdiff_t(rows.stride),
          bytes,     1};
}

}  // namespace

void use_inflater(Inflater given) { inflate = given; }

// Inflating stops before the stream's own checksum, so those of the chunks stand in for it.
Bytes Decoder::deflate_stream(const Header& header) {
  uint8_t* const start = stream_.reserve(header.chunks.size());
  uint8_t* end = start;
  Bytes rest = header.chunks;
  while (const std::optional<Chunk> chunk = next_chunk(rest)) {
    if (records::crc32(chunk->checked) != chunk->checksum) return {};
    if (chunk->is("IDAT")) end = std::ranges::copy(chunk->content(), end).out;
  }
  return starts_as_zlib({start, end}) ? Bytes(start + 2, end) : Bytes();
}

std::optional<Array> Decoder::stored(const Header& header, Rect window) {
  if (!inflate) return {};
  const Bytes stream = deflate_stream(header);
  const size_t rows = window.bottom(), stride = 1 + header.bytes_of(header.width);
  if (stride * header.height > kMostInflation * stream.size()) return {};
  const Rows filtered{filtered_.reserve(rows * stride + kRowSlack), stride};
  if (!inflate(stream, {filtered.data, rows * stride})) return {};

  const int pixel_bytes = header.bytes_of(1);
  const size_t room = size_t(header.width) * pixel_bytes + kRowSlack;
  const Rows values{values_.reserve((1 + rows) * room) + room, room};
  std::memset(values_.data(), 0, room);
  if (!unfilter(filtered, rows, header.bytes_of(window.right()), pixel_bytes, values)) return {};
  for (size_t y = window.top; y < rows && header.depth < 8; ++y) {
    unpack(values[y], window.right(), header.depth);
  }
  return as_array(header, values, pixel_bytes);
}

std::optional<Array> Decoder::shown(const Header& header, Rect window) {
  const std::optional<Array> values = stored(header, window);
  if (!values || header.palette.empty()) return values;
  uint8_t palette[256][4] = {};  // As in Pillow, an index beyond the palette is black.
  for (size_t i = 0; i < header.palette.size(); ++i) palette[i / 3][i % 3] = header.palette[i];
  const size_t stride = 4 * size_t(header.width);
  const Rows colours{colours_.reserve(window.bottom() * stride), stride};
  for (int y = window.top; y < window.bottom(); ++y) {
    const uint8_t* const indices = values->at(y, 0, 0);
    uint8_t* const row = colours[y];
    for (int x = window.left; x < window.right(); ++x)
      std::memcpy(row + 4 * x, palette[indices[x]], 4);
  }
  Array pixels = as_array(header, colours, 4);
  pixels.channels = 3;
  return pixels;
}

void Decoder::trim() {
  for (auto* buffer : {&stream_, &filtered_, &values_, &colours_}) buffer->trim();
}

}  // namespace feedline::png
