// The pixels of the MCUs under a window: first as components, then in place as RGB.
#pragma once

#include "jpeg/decoder.h"
#include "jpeg/header.h"
#include "jpeg/scratch.h"

namespace feedline::jpeg {

// The MCUs that a window's pixels depend on.
Rect mcus_under(const Header& header, Rect window);

class WindowBuffer {
 public:
  struct Plane {
    uint8_t* data;
    ptrdiff_t stride;

    uint8_t* row(int y) const { return data + y * stride; }
  };

  // Takes its memory from `memory`.
  WindowBuffer(const Header& header, Rect window, Scratch<uint8_t>& memory);

  // Where the samples of a component go, from the corner of the first MCU on.
  const Plane& component(int index) const { return components_[index]; }

  // Converts what it can, now that this many rows of MCUs are complete.
  void convert(int mcu_rows);

  Planes planes() const;

 private:
  void upsample_row(int component, int y, uint8_t* out) const;

  Sampling sampling_;
  Rect mcus_;
  Rect window_;                // From the corner of the first MCU, as are all places here.
  Rect chroma_;                // The samples that are both decoded and inside the image.
  bool smooth_;                // Whether chroma is interpolated, or repeated.
  int converted_, edged_ = 0;  // The next rows of the output and of chroma.
  ptrdiff_t plane_stride_;
  std::array<Plane, kMaxComponents> output_, components_;
};

}  // namespace feedline::jpeg
