#include "jpeg/window_buffer.h"

#include "jpeg/colour.h"
#include "simd.h"

namespace feedline::jpeg {
namespace {

constexpr int kLine = 64;  // Of the cache.
constexpr int kStrip = 4;  // Rows of MCUs. With a seek index, each is the work of one lane.
static_assert(simd::kSlack <= kLine);

// An odd number of cache lines, so that the rows of a block spread over the cache's sets.
ptrdiff_t stride_for(int width) { return (divide_up(width, kLine) | 1) * kLine; }

}  // namespace

Layout::Layout(const Header& header, int halvings)
    : image{0, 0, divide_up(header.height, 1 << halvings), divide_up(header.width, 1 << halvings)},
      components(header.sampling.components),
      luma_side(8 >> halvings),
      chroma_side(luma_side),
      down(header.sampling.down),
      across(header.sampling.across) {
  // Reduced 4:2:0 chroma gets a larger transform instead of being doubled.
  if (halvings > 0 && down == 2) chroma_side *= 2, down = across = 1;
  smooth = luma_side > 1 && divide_up(image.width, across) > 2;
}

Rect Layout::mcus_under(Rect window) const {
  // Where chroma is doubled, a pixel also needs the sample of the pixel next to it.
  const Rect needed =
      intersection({window.top - (down - 1), window.left - (across - 1),
                    window.height + 2 * (down - 1), window.width + 2 * (across - 1)},
                   image);
  const int height = chroma_side * down, width = chroma_side * across;
  const int top = needed.top / height, left = needed.left / width;
  return {top, left, divide_up(needed.bottom(), height) - top,
          divide_up(needed.right(), width) - left};
}

WindowBuffer::WindowBuffer(const Layout& layout, Rect window, Scratch<uint8_t>& memory,
                           const StripReceiver* receiver)
    : layout_(layout), mcus_(layout.mcus_under(window)), receiver_(receiver) {
  const int down = layout.down, across = layout.across, side = layout.chroma_side;
  const Rect all_chroma{0, 0, divide_up(layout.image.height, down),
                        divide_up(layout.image.width, across)};
  window_ = window.moved(-mcus_.top * side * down, -mcus_.left * side * across);
  chroma_ = intersection(all_chroma.moved(-mcus_.top * side, -mcus_.left * side),
                         {0, 0, mcus_.height * side, mcus_.width * side});
  converted_ = handed_over_ = window_.top;
  strip_end_ = receiver ? std::min(kStrip, mcus_.height) : mcus_.height;
  const int spare = receiver ? 1 : 0;  // A row before each plane, for the last of the strip before.

  const ptrdiff_t stride = stride_for(mcus_.width * side * across);
  const ptrdiff_t chroma_stride = stride_for(mcus_.width * side + 2);
  const size_t chroma_size = across == 1 ? 0 : chroma_stride * (spare + strip_end_ * side) + kLine;
  plane_stride_ = stride * (spare + strip_end_ * side * down) + 5 * kLine;
  uint8_t* next = memory.reserve(2 * kLine + layout.components * plane_stride_ + 2 * chroma_size);
  next += kLine + -reinterpret_cast<uintptr_t>(next) % kLine;
  for (int i = 0; i < layout.components; ++i, next += plane_stride_) {
    output_[i] = components_[i] = {next + spare * stride, stride, i ? side : layout.luma_side};
  }
  if (across == 1) return;
  for (int i = 1; i < 3; ++i, next += chroma_size) {
    components_[i] = {next + spare * chroma_stride, chroma_stride, side};
  }
}

void WindowBuffer::upsample_row(int component, int y, uint8_t* out) const {
  const Plane& plane = components_[component];
  const int own = y / layout_.down;
  uint8_t* const near = plane.row(own);
  if (!layout_.smooth) {
    for (int x = 0; x < window_.right(); ++x) out[x] = near[x / 2];
    return;
  }
  uint8_t* const far =
      layout_.down == 1 ? nullptr
                        : plane.row(std::clamp(y % 2 ? own + 1 : own - 1, 0, chroma_.height - 1));
  upsample(near, far, window_.right(), out);
}

void WindowBuffer::convert(int mcu_rows) {
  const int rows = mcu_rows * layout_.chroma_side;
  if (layout_.across == 2) {
    // The filter repeats the samples at the edges.
    for (; edged_ < rows; ++edged_) {
      for (int i = 1; i < 3; ++i) {
        uint8_t* const row = components_[i].row(edged_);
        row[-1] = row[0];
        row[chroma_.width] = row[chroma_.width - 1];
      }
    }
  }
  // With doubled rows, the last one waits for the chroma below it.
  const int ready = rows * layout_.down - (mcu_rows < mcus_.height ? layout_.down - 1 : 0);
  convert_rows(std::min(ready, window_.bottom()));
  if (!receiver_ || mcu_rows < strip_end_) return;
  if (converted_ > handed_over_) {
    (*receiver_)(planes(), handed_over_ - window_.top, converted_ - handed_over_);
  }
  handed_over_ = converted_;
  if (strip_end_ < mcus_.height) start_next_strip();
}

void WindowBuffer::start_next_strip() {
  strip_end_ = std::min(strip_end_ + kStrip, mcus_.height);
  for (int i = 0; i < layout_.components; ++i) {
    Plane& plane = components_[i];
    const int rows = kStrip * layout_.chroma_side;
    const int height = i ? rows : rows * layout_.down;
    // Chroma has a repeated sample before each row.
    const int edge = i && layout_.across == 2;
    std::memcpy(plane.data - plane.stride - edge, plane.data + (height - 1) * plane.stride - edge,
                plane.stride);
    plane.top += height;
    output_[i].top += rows * layout_.down;
  }
}

void WindowBuffer::convert_rows(int end) {
  if (layout_.components == 1) converted_ = std::max(converted_, end);
  for (; converted_ < end; ++converted_) {
    uint8_t *const cb = output_[1].row(converted_), *const cr = output_[2].row(converted_);
    if (layout_.across == 2) {
      upsample_row(1, converted_, cb);
      upsample_row(2, converted_, cr);
    }
    to_rgb(output_[0].row(converted_), cb, cr, window_.right());
  }
}

Planes WindowBuffer::planes() const {
  return {output_[0].row(handed_over_) + window_.left, output_[0].stride, plane_stride_,
          layout_.components};
}

}  // namespace feedline::jpeg
