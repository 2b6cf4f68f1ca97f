// The pixels of the MCUs under a window: first as components, then in place as RGB.
#pragma once

#include "jpeg/decoder.h"
#include "jpeg/header.h"
#include "jpeg/scratch.h"

namespace feedline::jpeg {

// What an image is made from once its size has been halved some times, by libjpeg's rules.
struct Layout {
  Layout(const Header& header, int halvings);

  // The MCUs that a window's pixels depend on.
  Rect mcus_under(Rect window) const;

  Rect image;
  int components;
  int luma_side, chroma_side;  // The samples that a block gives in each direction.
  int down, across;            // Pixels for each sample of chroma.
  bool smooth;                 // Whether chroma is interpolated, or repeated.
};

class WindowBuffer {
 public:
  struct Plane {
    uint8_t* data;
    ptrdiff_t stride;
    int side;     // Of a block.
    int top = 0;  // The row at `data`.

    uint8_t* row(int y) const { return data + (y - top) * stride; }
    uint8_t* block(int y, int x) const { return row(y * side) + x * side; }
  };

  // Takes its memory from `memory`. With a receiver, it holds only one strip of rows at a time.
  WindowBuffer(const Layout& layout, Rect window, Scratch<uint8_t>& memory,
               const StripReceiver* receiver);

  // There is room for the rows of MCUs before this one. `convert` makes more once they are
  // complete.
  int strip_end() const { return strip_end_; }

  // Where the samples of a component go, from the corner of the first MCU on.
  const Plane& component(int index) const { return components_[index]; }

  // Converts what it can, now that this many rows of MCUs are complete.
  void convert(int mcu_rows);

  // From the first row that has not been handed over.
  Planes planes() const;

 private:
  void convert_rows(int ready);
  void start_next_strip();
  void upsample_row(int component, int y, uint8_t* out) const;

  Layout layout_;
  Rect mcus_;
  Rect window_;                // From the corner of the first MCU, as are all places here.
  Rect chroma_;                // The samples that are both decoded and inside the image.
  int converted_, edged_ = 0;  // The next rows of the output and of chroma.
  const StripReceiver* receiver_;
  int strip_end_, handed_over_;
  ptrdiff_t plane_stride_;
  std::array<Plane, kMaxComponents> output_, components_;
};

}  // namespace feedline::jpeg
