// Finds the places in the coded data from which a window can be decoded.
#pragma once

#include "geometry.h"
#include "jpeg/skipper.h"

namespace feedline::jpeg {

// Neighbouring MCUs of one row, with all the state that decoding them needs.
struct Run {
  Position position;
  std::array<uint16_t, kMaxComponents> dc;  // The sums so far, which wrap as libjpeg's do.
  uint16_t row, column, count;              // In MCUs, from the window's corner.
  uint16_t lead;                            // MCUs to pass over before the first of them.
};

inline constexpr size_t kKeptRuns = 1 << 18, kKeptStarts = 1 << 21;  // More room is given back.

class Locator {
 public:
  // `codes` must last until the next call.
  void prepare(const Codes& codes);

  // Covers a rectangle of MCUs, in the order of the file, with runs of at most `longest`. Empty if
  // the data that leads there is damaged or ends early. `starts` gains the position of each of
  // their blocks.
  std::span<const Run> locate(const Header& header, const Bitstream& stream, Rect mcus, int longest,
                              std::vector<Position>* starts);
  void trim();

 private:
  static constexpr int kDcWidth = 9;

  struct DcEntry {
    uint16_t shift;  // Leaves a symbol's raw bits of a window; 0 when the slow way is needed.
    uint16_t addend;
  };

  bool find_starts(const uint8_t* data, Position begin, Position end, size_t wanted, size_t total);
  void extend(const uint8_t* data, Position length, int lanes);
  bool join(const Skipper::Walk& walk);
  size_t last_mcu() const;
  void add_dc(const uint8_t* data, int first, int last, Run& state) const;

  const Codes* codes_ = nullptr;
  Skipper skipper_;
  std::array<std::array<DcEntry, 1 << kDcWidth>, kMaxComponents> dc_tables_;
  std::vector<Position> starts_;  // Of the blocks of one restart interval.
  std::vector<Run> runs_;
};

}  // namespace feedline::jpeg
