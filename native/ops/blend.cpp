// Brightness, contrast, saturation and sharpness are all a blend with some plainer image.
#include <cmath>
#include <numeric>

#include "kernels/luma.h"
#include "kernels/rows.h"

namespace feedline {
namespace {

using namespace simd;

// feedline.ops.colour.Base has the same values.
enum class Base { constant, grey, mean, smooth, channel_mean };

// A row's grey values, made in `spare` if the image has colour.
template <class T>
const T* grey_row(const Image& in, int y, T* spare) {
  if (in.shape.channels < 3) return in.row<T>(0, y);
  luma(in.row<T>(0, y), in.row<T>(1, y), in.row<T>(2, y), in.region.width, spare);
  return spare;
}

uint32_t total(const uint8_t* row, int width) { return std::accumulate(row, row + width, 0u); }

double total(const float* row, int width) {
  f32x8 lanes = {};
  int x = 0;
  for (; x + 8 <= width; x += 8) lanes += load_floats(row + x);
  double sum = std::accumulate(row + x, row + width, 0.0);
  for (int i = 0; i < 8; ++i) sum += lanes[i];
  return sum;
}

// Of bytes it is a whole number, as in Pillow.
template <class T>
float mean_grey(const Image& in, T* spare) {
  double sum = 0;
  for (int y = 0; y < in.shape.height; ++y) sum += total(grey_row(in, y, spare), in.shape.width);
  const double mean = sum / (double(in.shape.height) * in.shape.width);
  return float(kIsByte<T> ? std::floor(mean + 0.5) : mean);
}

template <class T>
float channel_mean(const Image& in, int channel) {
  double sum = 0;
  for (int y = 0; y < in.shape.height; ++y) sum += total(in.row<T>(channel, y), in.shape.width);
  return float(sum / (double(in.shape.height) * in.shape.width));
}

// A 3x3 mean in which the centre counts five times. The image's outer pixels stay as they are.
template <class T>
const T* smooth_row(const Image& in, int channel, int y, T* __restrict spare) {
  const T* row = in.row<T>(channel, y);
  if (y == 0 || y == in.shape.height - 1) return row;
  const T *above = in.row<T>(channel, y - 1), *below = in.row<T>(channel, y + 1);
  const int last = in.shape.width - 1;
  for (int x = 1; x < last; ++x) {
    const auto three = [x](const T* line) { return line[x - 1] + line[x] + line[x + 1]; };
    const auto sum = three(above) + three(row) + three(below) + 4 * row[x];
    if constexpr (kIsByte<T>) {
      spare[x] = uint16_t(sum + 6) / uint16_t(13);
    } else {
      spare[x] = sum * (1.0f / 13);
    }
  }
  spare[0] = row[0];
  spare[last] = row[last];
  return spare;
}

class Blend : public Op {
 public:
  explicit Blend(Args& args)
      : base_(args.take("base")),
        factor_(args.take("factor")),
        constant_(args.take("constant")),
        range_(args.take("range")) {}

  Image apply(const Image& in, Rect, int sample, Scratch& scratch) const override {
    const Image out = scratch.image(in.shape);
    const Image spare = scratch.image({1, in.shape.width, 1, in.shape.type});
    with_type(in.shape.type, [&]<class T>(T) { blend(in, out, spare.row<T>(0, 0), sample); });
    return out;
  }

 private:
  template <class T>
  void blend(const Image& in, const Image& out, T* spare, int sample) const {
    const auto base = Base(base_.integer(sample));
    // Past this, every byte that differs from the base saturates; the cap keeps it inside an int.
    const auto factor = float(std::min(factor_.number(sample), kIsByte<T> ? 1e6 : 1e30));
    std::vector<float> levels(in.shape.channels, base == Base::mean
                                                     ? mean_grey(in, spare)
                                                     : float(constant_.number(sample)));
    for (int c = 0; base == Base::channel_mean && c < in.shape.channels; ++c) {
      levels[c] = channel_mean<T>(in, c);
    }
    const Range range = range_;
    for (int y = 0; y < in.shape.height; ++y) {
      const T* plain = base == Base::grey ? grey_row(in, y, spare) : nullptr;
      for (int c = 0; c < in.shape.channels; ++c) {
        if (base == Base::smooth) plain = smooth_row(in, c, y, spare);
        const T* from = in.row<T>(c, y);
        const auto mixed = [=](int x, f32x8 start) {
          const f32x8 value = start + factor * (load_floats(from + x) - start);
          return kIsByte<T> ? value : range.clamp(value);
        };
        if (plain) {
          fill_row(out.row<T>(c, y), in.shape.width,
                   [=](int x) { return mixed(x, load_floats(plain + x)); });
        } else {
          const auto level = splat<f32x8>(levels[c]);
          fill_row(out.row<T>(c, y), in.shape.width, [=](int x) { return mixed(x, level); });
        }
      }
    }
  }

  Column base_, factor_, constant_;
  Range range_;
};

const Register<Blend> blend("Blend");

}  // namespace
}  // namespace feedline
