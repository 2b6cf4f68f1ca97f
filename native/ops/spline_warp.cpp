// A warp by a thin-plate spline through four points. The edge repeats, and bytes are truncated.
#include "kernels/rows.h"

namespace feedline {
namespace {

using namespace simd;

constexpr int kPoints = 4, kTerms = kPoints + 3;

// The system's logarithm is scalar, and its last bit differs from one system to the next.
f32x8 logarithm(f32x8 value) {
  const i32x8 exponent = ((i32x8)value - 0x3F3504F3) >> 23;  // Leaves 0.707 to 1.414.
  const auto rest = (f32x8)((i32x8)value - (exponent << 23));
  const f32x8 z = (rest - 1) / (rest + 1), zz = z * z;
  return __builtin_convertvector(exponent, f32x8) * 0.69314718f +
         z * (2 + zz * (2.0f / 3 + zz * (2.0f / 5 + zz * (2.0f / 7))));
}

// The two input pixels around eight places on one axis.
struct Between {
  i32x8 first, second;
  f32x8 fraction;

  Between(f32x8 place, int size, bool nearest) {
    place = min(max(place + (nearest ? 0.5f : 0), f32x8{}), splat<f32x8>(float(size - 1)));
    first = min(__builtin_convertvector(place, i32x8), splat<i32x8>(size - 1));
    second = min(first + 1, splat<i32x8>(size - 1));
    fraction = nearest ? f32x8{} : place - __builtin_convertvector(first, f32x8);
  }
};

class SplineWarp : public Op {
 public:
  explicit SplineWarp(Args& args)
      : points_(args.take("points")),
        weights_(args.take("weights")),
        nearest_(args.take("nearest").number(0)) {}

  Image apply(const Image& in, Rect, int sample, Scratch& scratch) const override {
    const Image out = scratch.image(in.shape);
    with_type(in.shape.type, [&]<class T>(T) { warp<T>(in, out, sample, scratch); });
    return out;
  }

 private:
  template <class T>
  void warp(const Image& in, const Image& out, int sample, Scratch& scratch) const {
    const int height = in.shape.height, width = in.shape.width;
    const float unit = 1.0f / std::max(height, width);
    float points[kPoints][2], weights[kTerms][2];
    for (int i = 0; i < 2 * kPoints; ++i) points[i / 2][i % 2] = float(points_.number(sample, i));
    for (int i = 0; i < 2 * kTerms; ++i) weights[i / 2][i % 2] = float(weights_.number(sample, i));
    const Image line = scratch.image({1, width, in.shape.channels, Type::f32});

    for (int y = 0; y < height; ++y) {
      for (int x = 0; x < width; x += 8) {
        const f32x8 row = splat<f32x8>(float(y)), column = f32x8{0, 1, 2, 3, 4, 5, 6, 7} + float(x);
        f32x8 down = {}, across = {};
        const auto add = [&](int term, f32x8 value) {
          down += value * weights[term][0];
          across += value * weights[term][1];
        };
        for (int i = 0; i < kPoints; ++i) {
          const f32x8 dy = row * unit - points[i][0], dx = column * unit - points[i][1];
          const f32x8 squared = dy * dy + dx * dx;
          add(i, squared * logarithm(max(squared, splat<f32x8>(1e-20f))));
        }
        add(kPoints, row * unit), add(kPoints + 1, column * unit), add(kPoints + 2, f32x8{} + 1);
        sample_eight<T>(in, {row - down, height, nearest_}, {column - across, width, nearest_},
                        line, x);
      }
      for (int c = 0; c < in.shape.channels; ++c) {
        fill_row(out.row<T>(c, y), width, [&, from = line.row<float>(c, 0)](int x) {
          return load_floats(from + std::min(x, (width - 1) / 8 * 8));
        });
      }
    }
  }

  template <class T>
  static void sample_eight(const Image& in, Between y, Between x, const Image& line, int at) {
    for (int c = 0; c < in.shape.channels; ++c) {
      const auto pixels = [&](i32x8 rows, i32x8 columns) {
        std::conditional_t<kIsByte<T>, i32x8, f32x8> values;
        for (int i = 0; i < 8; ++i) values[i] = in.row<T>(c, rows[i])[columns[i]];
        return __builtin_convertvector(values, f32x8);
      };
      const auto along = [&](i32x8 rows) {
        const f32x8 left = pixels(rows, x.first);
        return left + (pixels(rows, x.second) - left) * x.fraction;
      };
      const f32x8 upper = along(y.first);
      store(line.row<float>(c, 0) + at, upper + (along(y.second) - upper) * y.fraction);
    }
  }

  Column points_, weights_;
  bool nearest_;
};

const Register<SplineWarp> spline_warp("SplineWarp");

}  // namespace
}  // namespace feedline
