#include "jpeg/window_buffer.h"

#include "jpeg/colour.h"
#include "simd.h"

namespace feedline::jpeg {
namespace {

constexpr int kLine = 64;  // Of the cache.
static_assert(simd::kSlack <= kLine);

// An odd number of cache lines, so that the rows of a block spread over the cache's sets.
ptrdiff_t stride_for(int width) { return (divide_up(width, kLine) | 1) * kLine; }

}  // namespace

Rect mcus_under(const Header& header, Rect window) {
  const int down = header.sampling.down, across = header.sampling.across;
  // Where chroma is doubled, a pixel also needs the sample of the pixel next to it.
  const Rect needed =
      intersection({window.top - (down - 1), window.left - (across - 1),
                    window.height + 2 * (down - 1), window.width + 2 * (across - 1)},
                   {0, 0, header.height, header.width});
  const int top = needed.top / (8 * down), left = needed.left / (8 * across);
  return {top, left, divide_up(needed.bottom(), 8 * down) - top,
          divide_up(needed.right(), 8 * across) - left};
}

WindowBuffer::WindowBuffer(const Header& header, Rect window, Scratch<uint8_t>& memory)
    : sampling_(header.sampling), mcus_(mcus_under(header, window)) {
  const int down = sampling_.down, across = sampling_.across;
  const Rect all_chroma{0, 0, divide_up(header.height, down), divide_up(header.width, across)};
  window_ = window.moved(-mcus_.top * 8 * down, -mcus_.left * 8 * across);
  chroma_ = intersection(all_chroma.moved(-mcus_.top * 8, -mcus_.left * 8),
                         {0, 0, mcus_.height * 8, mcus_.width * 8});
  smooth_ = all_chroma.width > 2;  // libjpeg's rule.
  converted_ = window_.top;

  const ptrdiff_t stride = stride_for(mcus_.width * 8 * across);
  const ptrdiff_t chroma_stride = stride_for(mcus_.width * 8 + 2);
  const size_t chroma_size = across == 1 ? 0 : chroma_stride * mcus_.height * 8 + kLine;
  plane_stride_ = stride * mcus_.height * 8 * down + 5 * kLine;
  uint8_t* next =
      memory.reserve(2 * kLine + sampling_.components * plane_stride_ + 2 * chroma_size);
  next += kLine + -reinterpret_cast<uintptr_t>(next) % kLine;
  for (int i = 0; i < sampling_.components; ++i, next += plane_stride_) {
    output_[i] = components_[i] = {next, stride};
  }
  if (across == 1) return;
  for (int i = 1; i < 3; ++i, next += chroma_size) components_[i] = {next, chroma_stride};
}

void WindowBuffer::upsample_row(int component, int y, uint8_t* out) const {
  const Plane& plane = components_[component];
  const int own = y / sampling_.down;
  uint8_t* const near = plane.row(own);
  if (!smooth_) {
    for (int x = 0; x < window_.right(); ++x) out[x] = near[x / 2];
    return;
  }
  uint8_t* const far =
      sampling_.down == 1 ? nullptr
                          : plane.row(std::clamp(y % 2 ? own + 1 : own - 1, 0, chroma_.height - 1));
  upsample(near, far, window_.right(), out);
}

void WindowBuffer::convert(int mcu_rows) {
  if (sampling_.components == 1) return;
  if (sampling_.across == 2) {
    // The filter repeats the samples at the edges.
    for (; edged_ < 8 * mcu_rows; ++edged_) {
      for (int i = 1; i < 3; ++i) {
        uint8_t* const row = components_[i].row(edged_);
        row[-1] = row[0];
        row[chroma_.width] = row[chroma_.width - 1];
      }
    }
  }
  // With doubled rows, the last one waits for the chroma below it.
  const int ready =
      mcu_rows * 8 * sampling_.down - (mcu_rows < mcus_.height ? sampling_.down - 1 : 0);
  for (; converted_ < std::min(ready, window_.bottom()); ++converted_) {
    uint8_t *const cb = output_[1].row(converted_), *const cr = output_[2].row(converted_);
    if (sampling_.across == 2) {
      upsample_row(1, converted_, cb);
      upsample_row(2, converted_, cr);
    }
    to_rgb(output_[0].row(converted_), cb, cr, window_.right());
  }
}

Planes WindowBuffer::planes() const {
  return {output_[0].row(window_.top) + window_.left, output_[0].stride, plane_stride_,
          sampling_.components};
}

}  // namespace feedline::jpeg
