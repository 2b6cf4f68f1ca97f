// The coded data of a scan as plain bits, without byte stuffing or markers.
#pragma once

#include <bit>
#include <vector>

#include "jpeg/header.h"
#include "jpeg/scratch.h"
#include "simd.h"

namespace feedline::jpeg {

using Position = uint32_t;  // Counts bits. The top one is always clear.

// At least 57 bits from a position on, the first of them at the top.
inline uint64_t peek(const uint8_t* data, size_t position) {
  static_assert(std::endian::native == std::endian::little);
  return __builtin_bswap64(simd::load<uint64_t>(data + position / 8)) << position % 8;
}

inline bool is_end_of_image(Bytes rest) { return rest.size() >= 2 && rest[1] == 0xD9; }

class Bitstream {
 public:
  // This many bytes past the end may be read, so that loops seldom have to check their position.
  static constexpr size_t kPadding = 16 << 10;

  // Gives the rest of the file, from the marker that ends the scan on. That is empty if there is
  // none, or unless the restart markers between this many intervals come in order.
  Bytes load(Bytes scan, size_t intervals);

  // Starts on a scan of which only parts are wanted. These must come in order, at most one for each
  // row of MCUs, and overlap by at most two bytes.
  bool clear(const Header& header);
  // Copies stored bytes up to a marker or the last one, and takes them and the marker off `part`.
  void append_to_marker(Bytes& part);

  void trim() { bytes_.trim(); }

  const uint8_t* data() const { return bytes_.data(); }
  Position size() const { return size_; }
  Position begin(size_t interval) const { return bounds_[interval]; }
  Position end(size_t interval) const { return bounds_[interval + 1]; }

 private:
  Scratch<uint8_t> bytes_;
  Position size_ = 0;
  std::vector<Position> bounds_;  // Of the restart intervals.
};

}  // namespace feedline::jpeg
