#include "webp/decoder.h"

#include "webp/colour.h"
#include "webp/loop_filter.h"
#include "webp/predict.h"

namespace feedline::webp {
namespace {

Library library = nullptr;

// For this many rows and columns of macroblocks.
Planes planes_in(jpeg::Scratch<uint8_t>& memory, size_t rows, size_t columns) {
  const ptrdiff_t wide = 16 * columns + 2 * Plane::kBorder, narrow = wide - 8 * columns;
  const size_t luma = (1 + 16 * rows) * wide, chroma = (1 + 8 * rows) * narrow;
  uint8_t* const start = memory.reserve(luma + 2 * chroma) + Plane::kBorder;
  return {{start + wide, wide},
          {start + luma + narrow, narrow},
          {start + luma + chroma + narrow, narrow}};
}

// How many macroblocks decide the pixels before `end`, along a side of this length. The last pixel
// may take in the next sample of U and V, and smoothing reaches three samples back.
int macroblocks_for(int end, int length) {
  return std::min((end / 2 + 3) / 8 + 1, (length + 15) / 16);
}

// libwebp takes a part's edges for the image's when it upsamples U and V, so the outermost pixels
// of a part may be wrong. It also gets some files' alpha wrong unless the part starts at the top.
Rect with_margin(Rect window, const Header& header) {
  const int left = (window.left - 1) & ~1;
  return intersection({0, left, window.bottom() + 1, window.right() + 1 - left},
                      {0, 0, header.height, header.width});
}

}  // namespace

void use_library(Library given) { library = given; }

std::optional<Image> Decoder::lossy(const Header& header, Rect window, Scratch& scratch) {
  std::optional<FrameHeader> frame = parse_frame_header(header.frame);
  if (!frame) return {};
  const int all_columns = (header.width + 15) / 16;
  const int rows = macroblocks_for(window.bottom(), header.height);
  const int columns = macroblocks_for(window.right(), header.width);
  const Planes planes = planes_in(pixels_, rows, all_columns);
  Smoothing* const smoothing = smoothing_.reserve(rows * all_columns);

  reader_.start(*frame, all_columns);
  Macroblock macroblock;
  Residuals residuals;
  for (int row = 0; row < rows; ++row) {
    set_borders(planes, row, all_columns);
    // Prediction looks up and to the right, so each row needs one macroblock more than the next.
    const int needed = columns + (rows - 1 - row);
    for (int column = 0; column < all_columns; ++column) {
      if (!reader_.read(row, column, macroblock)) return {};
      if (column >= needed) continue;
      if (!transform(macroblock, residuals)) return {};
      reconstruct(planes, row, column, macroblock, residuals);
      Smoothing& own = smoothing[row * all_columns + column];
      own = macroblock.segment->smoothing[macroblock.is_split];
      own.inner_edges = macroblock.is_split || residuals.has_luma || macroblock.has_chroma;
    }
  }
  // Each edge reads what the one before has changed, so this too starts at the top left.
  for (int row = 0; row < rows; ++row) {
    for (int column = 0; column < columns; ++column) {
      smooth(planes, row, column, smoothing[row * all_columns + column], frame->has_simple_filter);
    }
  }
  const int odd = window.left % 2;
  const Image image =
      scratch.image({header.height, header.width, 3},
                    {window.top, window.left - odd, window.height, window.width + odd});
  to_rgb(planes, image);
  return image.cut(window);
}

std::optional<Array> Decoder::by_library(const Header& header, Rect window) {
  const Rect part = with_margin(window, header);
  const int stride = 4 * header.width;
  const size_t size = size_t(part.bottom()) * stride;
  const Array image{pixels_.reserve(size),
                    Dtype::u8,
                    header.height,
                    header.width,
                    header.channels(),
                    stride,
                    4,
                    1};
  const std::span out(image.at(part.top, part.left, 0), image.data + size);
  if (!library || !library(header.pixels, part, out, stride)) return {};
  return image;
}

}  // namespace feedline::webp
