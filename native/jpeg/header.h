// The segments of a JPEG that come before the coded data of a scan.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>

namespace feedline::jpeg {

using Bytes = std::span<const uint8_t>;

inline constexpr int kMaxComponents = 3;
inline constexpr int kMaxMcuBlocks = 6;

constexpr int divide_up(int value, int by) { return (value + by - 1) / by; }

// The place in an 8x8 block, row by row, of each coefficient in the order of the file.
inline constexpr std::array<uint8_t, 64> kZigzag = [] {
  std::array<uint8_t, 64> places{};
  int count = 0;
  for (int diagonal = 0; diagonal < 15; ++diagonal) {
    for (int step = 0; step <= diagonal; ++step) {
      const int row = diagonal % 2 ? step : diagonal - step, column = diagonal - row;
      if (row < 8 && column < 8) places[count++] = row * 8 + column;
    }
  }
  return places;
}();

// What one MCU holds: down x across blocks of luma, then one block of each other component.
struct Sampling {
  int components = 0, down = 1, across = 1;

  int luma_blocks() const { return down * across; }
  int blocks() const { return luma_blocks() + components - 1; }
  int component_of(int block) const {
    return block < luma_blocks() ? 0 : block - luma_blocks() + 1;
  }
  bool operator==(const Sampling&) const = default;
};

struct Component {
  Bytes quantisation;  // 64 values of one or two bytes, in zigzag order.
  Bytes dc, ac;        // The number of codes of each length from 1 to 16, then their symbols.
};

// What one scan of a progressive file holds.
struct Band {
  std::array<bool, kMaxComponents> has_component{};
  int first = 0, last = 63;  // Coefficients, in zigzag order.
  int bit = 0;               // The lowest bit of them that it gives.
  bool refines = false;      // Whether earlier scans gave the bits above that one.
};

// Points into the file.
struct Header {
  int height = 0, width = 0;
  Sampling sampling;
  std::array<Component, kMaxComponents> components;
  int restart_interval = 0;  // In MCUs; 0 when there are no restart markers.
  bool progressive = false;
  Band band;
  Bytes exif, xmp;
  Bytes scan;  // From the first coded byte to the end of the file.

  int mcu_rows() const { return divide_up(height, 8 * sampling.down); }
  int mcu_columns() const { return divide_up(width, 8 * sampling.across); }
  int mcus() const { return mcu_rows() * mcu_columns(); }
  int mcus_per_interval() const { return restart_interval ? restart_interval : mcus(); }
};

// Walks from scan to scan. Tables hold until a later segment replaces them.
class Parser {
 public:
  // Both are false where parse_header would be empty.
  bool first_scan(Bytes file);
  bool next_scan(Bytes rest);  // `rest` begins with the marker that ended the scan before.

  const Header& header() const { return header_; }

 private:
  static constexpr size_t kTableSlots = 4;

  bool read_segment(uint8_t marker, Bytes body);
  bool read_frame(Bytes body);
  bool read_huffman_tables(Bytes body);
  bool read_quantisation_tables(Bytes body);
  bool read_application(int number, Bytes body);
  bool read_scan(Bytes body);
  bool read_band(Bytes fields, size_t components);
  bool is_rgb_coded() const;

  Header header_;
  Bytes frame_;  // For each component: its name, sampling factors and quantisation table.
  std::array<Bytes, kTableSlots> quantisation_, dc_, ac_;
  bool jfif_ = false;
  std::optional<uint8_t> adobe_transform_;
};

// Empty for a kind of JPEG that the decoder does not take, and for headers that Pillow refuses.
std::optional<Header> parse_header(Bytes file);

}  // namespace feedline::jpeg
