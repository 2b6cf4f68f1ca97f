#include "kernels/rows.h"

namespace feedline {
namespace {

using namespace simd;

// HSV's value is a pixel's highest channel, and its saturation is how far the lowest lies below
// that, as a share of it. Scaling both keeps the hue, so the way through HSV is not needed.
class ScaleHsv : public PixelOp {
 public:
  explicit ScaleHsv(Args& args)
      : saturation_(args.take("saturation")),
        value_(args.take("value")),
        range_(args.take("range")) {}

  Image apply(const Image& in, Rect wanted, int sample, Scratch& scratch) const override {
    if (in.shape.channels > 3) return in;  // As Hue does.
    const Image out = scratch.image(in.shape, wanted);
    with_type(in.shape.type, [&]<class T>(T) { scale<T>(in, out, sample); });
    return out;
  }

 private:
  template <class T>
  [[gnu::flatten]] void scale(const Image in, const Image out, int sample) const {
    const auto value = float(value_.number(sample));
    const auto greyer = float(1 / std::max(saturation_.number(sample), 1e-9));
    const float black = kIsByte<T> ? 0 : range_.black;
    const auto span = splat<f32x8>(range_.span()), tiny = splat<f32x8>(1e-20f);
    // Adding a half rounds the bytes.
    const float offset = kIsByte<T> ? 0.5f : black;
    for (int y = in.region.top; y < in.region.bottom(); ++y) {
      const T* from[3];
      T* to[3];
      for (int c = 0; c < 3; ++c) {
        from[c] = in.row<T>(std::min(c, in.shape.channels - 1), y);
        to[c] = out.row<T>(std::min(c, in.shape.channels - 1), y);
      }
      for (int x = 0; x < in.region.width; x += 32) {
        f32x8 made[3][4];
        for (int i = 0; i < 4 && (kIsByte<T> || x + 8 * i < in.region.width); ++i) {
          const auto level = [&](int c) { return load_floats(from[c] + x + 8 * i) - black; };
          const f32x8 rgb[3] = {level(0), level(1), level(2)};
          const f32x8 high = max(rgb[0], max(rgb[1], rgb[2])),
                      low = min(rgb[0], min(rgb[1], rgb[2]));
          const f32x8 top = min(high * value, span);
          const f32x8 gain = top / max(max(high * greyer, high - low), tiny);
          for (int c = 0; c < 3; ++c) {
            made[c][i] = (top + offset) - (high - rgb[c]) * gain;
            if constexpr (!kIsByte<T>) store(to[c] + x + 8 * i, range_.clamp(made[c][i]));
          }
        }
        if constexpr (kIsByte<T>) {
          for (int c = 0; c < 3; ++c)
            fill_row(to[c] + x, 32, [&](int at) { return made[c][at / 8]; });
        }
      }
    }
  }

  Column saturation_, value_;
  Range range_;
};

const Register<ScaleHsv> scale_hsv("ScaleHsv");

}  // namespace
}  // namespace feedline
