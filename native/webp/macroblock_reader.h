// Reads the modes and the coefficients of macroblocks (RFC 6386, sections 11 and 13).
#pragma once

#include <vector>

#include "webp/macroblock.h"

namespace feedline::webp {

class MacroblockReader {
 public:
  // The header must last while its frame is read.
  void start(FrameHeader& header, int columns);

  // Call it for every macroblock in turn. False if the data has run out.
  bool read(int row, int column, Macroblock& out);

 private:
  // What the blocks along one side of a macroblock tell their neighbours.
  struct Side {
    Mode modes[4];
    bool has_luma[4], has_chroma[2][2], has_luma_dc;
  };

  void read_modes(Side& above, Macroblock& out);
  void read_levels(BoolReader& bits, Side& above, Macroblock& out);

  FrameHeader* header_ = nullptr;
  std::vector<Edge> graph_;  // Of all coefficients, with this frame's probabilities.
  Edge starts_[4][3];        // By kind of block and context.
  std::vector<Side> above_;
  Side left_;
};

}  // namespace feedline::webp
