#include "jpeg/header.h"

#include <algorithm>
#include <string_view>

namespace feedline::jpeg {
namespace {

using namespace std::string_view_literals;

enum Marker : uint8_t {
  kBaselineFrame = 0xC0,
  kExtendedFrame = 0xC1,
  kProgressiveFrame = 0xC2,
  kHuffmanTables = 0xC4,
  kStartOfImage = 0xD8,
  kStartOfScan = 0xDA,
  kQuantisationTables = 0xDB,
  kRestartInterval = 0xDD,
  kApplication0 = 0xE0,
  kApplication15 = 0xEF,
  kComment = 0xFE,
};

constexpr int kMaxSide = 65500;  // libjpeg's limit.

int big_endian(Bytes bytes, size_t at) { return bytes[at] << 8 | bytes[at + 1]; }

std::string_view text(Bytes bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

// libjpeg refuses lengths that leave no room for their codes, or that use the code of all ones.
bool is_prefix_code(Bytes table) {
  if (table.empty()) return false;
  int used = 0;
  for (int length = 1; length <= 16; ++length) used += table[length - 1] << (16 - length);
  return used < 1 << 16;
}

bool is_dc_code(Bytes table) {
  return is_prefix_code(table) &&
         std::ranges::all_of(table.subspan(16), [](uint8_t size) { return size <= 15; });
}

}  // namespace

bool Parser::first_scan(Bytes file) {
  return file.size() >= 2 && file[0] == 0xFF && file[1] == kStartOfImage &&
         next_scan(file.subspan(2));
}

bool Parser::next_scan(Bytes rest) {
  while (rest.size() >= 4 && rest[0] == 0xFF) {
    const uint8_t marker = rest[1];
    if (marker == 0xFF) {  // Any marker may follow fill bytes.
      rest = rest.subspan(1);
      continue;
    }
    const size_t length = big_endian(rest, 2);
    if (length < 2 || length > rest.size() - 2) break;
    if (!read_segment(marker, rest.subspan(4, length - 2))) break;
    rest = rest.subspan(2 + length);
    if (marker == kStartOfScan) {
      header_.scan = rest;
      return true;
    }
  }
  return false;
}

bool Parser::read_segment(uint8_t marker, Bytes body) {
  switch (marker) {
    case kBaselineFrame:
    case kExtendedFrame:
    case kProgressiveFrame:
      header_.progressive = marker == kProgressiveFrame;
      return read_frame(body);
    case kHuffmanTables:
      return read_huffman_tables(body);
    case kQuantisationTables:
      // After a scan, libjpeg would give a new table only to the components not yet seen.
      return header_.scan.empty() && read_quantisation_tables(body);
    case kRestartInterval:
      if (body.size() != 2) return false;
      header_.restart_interval = big_endian(body, 0);
      return true;
    case kStartOfScan:
      return read_scan(body);
    case kComment:
      return true;
    default:
      return marker >= kApplication0 && marker <= kApplication15 &&
             read_application(marker - kApplication0, body);
  }
}

bool Parser::read_frame(Bytes body) {
  if (!frame_.empty() || body.size() < 6 || body[0] != 8) return false;
  header_.height = big_endian(body, 1);
  header_.width = big_endian(body, 3);
  const auto [shorter, longer] = std::minmax(header_.height, header_.width);
  const size_t count = body[5];
  frame_ = body.subspan(6);
  if (shorter == 0 || longer > kMaxSide || (count != 1 && count != 3)) return false;
  if (frame_.size() != 3 * count) return false;
  const int across = frame_[1] >> 4, down = frame_[1] & 15;
  if (count == 1) {  // A lone component is coded block by block, whatever its factors.
    header_.sampling = {1, 1, 1};
    return across >= 1 && across <= 4 && down >= 1 && down <= 4;
  }
  header_.sampling = {3, down, across};
  const bool distinct = frame_[0] != frame_[3] && frame_[0] != frame_[6] && frame_[3] != frame_[6];
  return distinct && down >= 1 && down <= across && across <= 2 && frame_[4] == 0x11 &&
         frame_[7] == 0x11;
}

bool Parser::read_huffman_tables(Bytes body) {
  while (body.size() > 16) {
    const size_t kind = body[0] >> 4, slot = body[0] & 15;
    size_t symbols = 0;
    for (uint8_t count : body.subspan(1, 16)) symbols += count;
    if (kind > 1 || slot >= kTableSlots || symbols > 256 || body.size() < 17 + symbols) break;
    (kind ? ac_ : dc_)[slot] = body.subspan(1, 16 + symbols);
    body = body.subspan(17 + symbols);
  }
  return body.empty();
}

bool Parser::read_quantisation_tables(Bytes body) {
  while (!body.empty()) {
    const size_t size = body[0] >> 4 ? 128 : 64, slot = body[0] & 15;
    if (slot >= kTableSlots || body.size() <= size) return false;
    quantisation_[slot] = body.subspan(1, size);
    body = body.subspan(1 + size);
  }
  return true;
}

// Pillow refuses a file in which one of the segments that it knows is cut short.
bool Parser::read_application(int number, Bytes body) {
  const auto is = [&](int wanted, std::string_view name) {
    return number == wanted && text(body).starts_with(name);
  };
  if (is(0, "JFIF")) {
    jfif_ |= body.size() >= 14 && body[4] == 0;
    return body.size() >= 7;
  }
  if (is(14, "Adobe")) {
    if (body.size() >= 12) adobe_transform_ = body[11];
    return body.size() >= 7;
  }
  if (is(2, "ICC_PROFILE\0"sv)) return body.size() >= 14;
  if (is(13, "Photoshop 3.0\0"sv)) return !text(body.last(6)).starts_with("8BIM");
  if (is(1, "Exif\0\0"sv) && header_.exif.empty()) header_.exif = body.subspan(6);
  if (is(1, "http://ns.adobe.com/xap/1.0/\0"sv)) header_.xmp = body;
  return true;
}

bool Parser::read_scan(Bytes body) {
  const size_t all = header_.sampling.components, count = body.empty() ? 0 : body[0];
  if (count == 0 || body.size() != 4 + 2 * count) return false;
  Band& band = header_.band = {};
  if (header_.progressive ? !read_band(body.last(3), count) : count != all) return false;
  const bool uses_dc = band.first == 0 && !band.refines, uses_ac = band.last > 0;
  Bytes named = body.subspan(1, 2 * count);  // In the order of the frame.
  for (size_t i = 0; i < all; ++i) {
    const size_t steps = frame_[3 * i + 2];
    if (steps >= kTableSlots || quantisation_[steps].empty()) return false;
    header_.components[i].quantisation = quantisation_[steps];
    if (named.empty() || named[0] != frame_[3 * i]) continue;
    const size_t dc = named[1] >> 4, ac = named[1] & 15;
    if (std::max(dc, ac) >= kTableSlots) return false;
    if ((uses_dc && !is_dc_code(dc_[dc])) || (uses_ac && !is_prefix_code(ac_[ac]))) return false;
    header_.components[i].dc = dc_[dc];
    header_.components[i].ac = ac_[ac];
    band.has_component[i] = true;
    named = named.subspan(2);
  }
  return named.empty() && (all == 1 || !is_rgb_coded());
}

bool Parser::read_band(Bytes fields, size_t components) {
  Band& band = header_.band;
  const int bit_before = fields[2] >> 4;
  band.first = fields[0], band.last = fields[1];
  band.bit = fields[2] & 15, band.refines = bit_before != 0;
  if (band.bit > 13 || (band.refines && bit_before != band.bit + 1)) return false;
  if (band.first == 0) return band.last == 0;
  return components == 1 && band.first <= band.last && band.last < 64;
}

// libjpeg's order of evidence.
bool Parser::is_rgb_coded() const {
  if (jfif_) return false;
  if (adobe_transform_) return *adobe_transform_ == 0;
  return frame_[0] == 'R' && frame_[3] == 'G' && frame_[6] == 'B';
}

std::optional<Header> parse_header(Bytes file) {
  Parser parser;
  if (!parser.first_scan(file)) return {};
  return parser.header();
}

}  // namespace feedline::jpeg
