#include <array>
#include <cmath>

#include "kernels/rows.h"

namespace feedline {
namespace {

using namespace simd;

// A turn of hue keeps a pixel's highest and lowest value. Measuring the hue in units of their
// difference, the chroma, instead of in sixths of the circle, leaves nothing to divide.
// `advance` gives the turn in those units, from 0 to 6 chromas.
template <class V, class F>
inline std::array<V, 3> turned(V red, V green, V blue, F advance) {
  const V high = max(red, max(green, blue)), low = min(red, min(green, blue));
  const V one = high - low, two = one + one, four = two + two, six = four + two;
  V hue = high == red ? green - blue : high == green ? blue - red + two : red - green + four;
  hue += advance(one);
  hue += hue < 0 ? six : V{};
  hue -= hue >= six ? six : V{};
  const auto away = [&](V centre) { return max(hue - centre, centre - hue); };
  const auto level = [&](V above) { return low + min(max(above, V{}), one); };
  return {level(away(two + one) - one), level(two - away(two)), level(two - away(four))};
}

void turn_row(const std::array<uint8_t*, 3> from, const std::array<uint8_t*, 3> to, int width,
              double turn) {
  const auto eighths = int16_t(std::lround(turn * 6 / 8 * 32768));
  const auto advance = [=](i16x16 chroma) { return scale(chroma << 3, eighths); };
  for (int x = 0; x < width; x += 32) {
    const auto half = [&](auto zip) {
      const auto wide = [&](int c) { return (i16x16)zip(load<u8x32>(from[c] + x), u8x32{}); };
      return turned(wide(0), wide(1), wide(2), advance);
    };
    const auto first = half(zip_low), second = half(zip_high);
    for (int c = 0; c < 3; ++c) store(to[c] + x, narrow(first[c], second[c]));
  }
}

void turn_row(const std::array<float*, 3> from, const std::array<float*, 3> to, int width,
              double turn) {
  const auto advance = [sixths = float(turn * 6)](f32x8 chroma) { return chroma * sixths; };
  for (int x = 0; x < width; x += 8) {
    const auto pixels = turned(load_floats(from[0] + x), load_floats(from[1] + x),
                               load_floats(from[2] + x), advance);
    for (int c = 0; c < 3; ++c) store(to[c] + x, pixels[c]);
  }
}

class Hue : public PixelOp {
 public:
  explicit Hue(Args& args) : shift_(args.take("shift")) {}

  Image apply(const Image& in, Rect wanted, int sample, Scratch& scratch) const override {
    if (in.shape.channels != 3) return in;
    const double turn = shift_.number(sample) - std::floor(shift_.number(sample));
    const Image out = scratch.image(in.shape, wanted);
    with_type(in.shape.type, [&]<class T>(T) {
      for (int y = wanted.top; y < wanted.bottom(); ++y) {
        const auto rows = [y](const Image& image) {
          return std::array{image.row<T>(0, y), image.row<T>(1, y), image.row<T>(2, y)};
        };
        turn_row(rows(in), rows(out), wanted.width, turn);
      }
    });
    return out;
  }

 private:
  Column shift_;
};

const Register<Hue> hue("Hue");

}  // namespace
}  // namespace feedline
