// The last pass over an image: the vertical half of a resize, a mirror, changes of scale, the
// dtype and the layout, done row by row on the way into the output.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "array.h"
#include "image.h"
#include "kernels/resize.h"

namespace feedline {

// x becomes (x - centre) * gain + bias, as float32. The default changes no bit.
struct Scale {
  float centre = 0, gain = 1, bias = -0.0f;
};

struct Pass {
  explicit Pass(Image source) : image(std::move(source)) {}

  Image image;
  std::optional<RowResizer> resizer;
  bool mirror = false;
  std::vector<Scale> scales;  // Applied in turn, each with an entry for every channel.

  bool pending() const { return resizer || mirror || !scales.empty(); }

  // With `padding`, which has one value or one for each channel, `out` may be larger than the
  // image. The rest of it, right and below, gets that value.
  void write(const Array& out, bool streaming, Scratch& scratch,
             std::span<const float> padding = {}) const;

  // Runs the pass into working memory. Unfused ops do this, so they share the fused arithmetic.
  Image finish(Shape shape, Rect region, Scratch& scratch) const;
};

}  // namespace feedline
