#include "kernels/resize.h"

#if defined(FEEDLINE_AVX512)
#include "kernels/across_512.h"
#else
#include "kernels/across_256.h"
#endif

namespace feedline {
namespace {

using namespace simd;

void across_floats(const Image& in, const Taps& taps, const Image& out) {
  for (int c = 0; c < in.shape.channels; ++c) {
    for (int y = 0; y < in.region.height; ++y) {
      const float* from = in.row<float>(c, in.region.top + y);
      for (int x = 0; x < taps.size(); ++x) {
        const float *inputs = from + taps.first[x], *weights = taps.weights(x);
        float sum = 0;
        for (ptrdiff_t tap = 0; tap < taps.count; ++tap) sum += inputs[tap] * weights[8 * tap];
        out.row<float>(c, y)[x] = sum;
      }
    }
  }
}

void across_bytes(const Image& in, const Taps& taps, const Image& out) {
  std::vector<SplitGroup> groups;
  if (across::fits_split_windows(taps)) groups = split_weights(taps);
  if (groups.empty()) return across::by_unsplit_weights(in, taps, out);
  taps.pairs() == 1 ? across::by_split<1>(in, taps, groups, out)
                    : across::by_split<2>(in, taps, groups, out);
}

}  // namespace

Image resize_across(const Image& in, const Taps& taps, Scratch& scratch) {
  Image out = scratch.image({in.region.height, taps.size(), in.shape.channels, in.shape.type});
  if (in.shape.type == Type::f32) {
    across_floats(in, taps, out);
  } else {
    across_bytes(in, taps, out);
  }
  return out;
}

void RowResizer::make_row(const Image& in, int channel, int row, uint8_t* to) const {
  const int count = taps_.count, width = in.region.width;
  if (in.shape.type == Type::u8) {
    return with_byte_rows(in, [&](auto rows) {
      const auto pixels = rows(row);
      for (int x = 0; x < width; x += 32) store(to + x, pixels(channel, x));
    });
  }
  const uint8_t* top = in.row(channel, in.region.top + taps_.first[row]);
  const float* weights = taps_.weights(row);
  const ptrdiff_t stride = in.row_stride;
  for (int x = 0; x < 4 * width; x += 32) {
    f32x8 sum = {};
    for (ptrdiff_t tap = 0; tap < count; ++tap) {
      sum += load<f32x8>(top + tap * stride + x) * weights[8 * tap];
    }
    store(to + x, sum);
  }
}

}  // namespace feedline
