// The two passes of a separable resize. As in Pillow, uint8 is rounded between them.
#pragma once

#include <vector>

#include "image.h"
#include "kernels/taps.h"

namespace feedline {

// Resizes the rows of in.region, which starts at the taps' reach, to taps.size() pixels.
Image resize_across(const Image& in, const Taps& taps, Scratch& scratch);

// Makes output rows one at a time, so that the next op can take each from the first-level cache.
class RowResizer {
 public:
  explicit RowResizer(Taps taps);

  int height() const { return taps_.size(); }
  void make_row(const Image& in, int channel, int row, uint8_t* to) const;

 private:
  Taps taps_;
  std::vector<int16_t> fixed_;  // An even number of weights for each row.
};

}  // namespace feedline
