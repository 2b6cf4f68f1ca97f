// Gathers the coefficients under a window from all the scans of a progressive file.
#pragma once

#include "geometry.h"
#include "jpeg/bitstream.h"
#include "jpeg/idct.h"

namespace feedline::jpeg {

// The blocks of one component.
struct Coefficients {
  int down, across;   // Blocks to an MCU.
  int rows, columns;  // The blocks that hold pixels, which are those of a scan of it alone.
  Rect window;        // The blocks whose values are kept.
  int16_t* values;
  // A bit for each coefficient that is not zero, for every block down to the window's last row.
  // That is all that a later scan needs to know in order to pass over a block.
  uint64_t* nonzero;

  // Counted from the window's top.
  BlockRow row(int y) const { return {block(window.top + y, window.left), window.width, 64, 128}; }

  // Its values in the order of the file, which the next block's follow. Null outside the window.
  int16_t* block(int y, int x) const {
    if (unsigned(y - window.top) >= unsigned(window.height)) return nullptr;
    if (unsigned(x - window.left) >= unsigned(window.width)) return nullptr;
    return values + 64 * (size_t(y - window.top) * window.width + (x - window.left));
  }
};

class ProgressiveReader {
 public:
  // Encoders write about ten, and each may cost a pass over every block.
  static constexpr int kMaxScans = 100;

  // Reads each scan down to the last row of `mcus`. False if the file holds anything unexpected.
  bool read(Bytes file, Rect mcus, Bitstream& stream);

  const Coefficients& component(int index) const { return components_[index]; }

  void trim() { values_.trim(), nonzero_.trim(); }

 private:
  void lay_out(const Header& header, Rect mcus);
  Bytes read_scan(const Header& header, Rect mcus, Bitstream& stream);

  std::array<Coefficients, kMaxComponents> components_;
  struct alignas(64) Block {
    int16_t values[64];
  };

  Scratch<Block> values_;
  Scratch<uint64_t> nonzero_;
};

}  // namespace feedline::jpeg
