#include <cmath>

#include "op.h"
#include "simd.h"

namespace feedline {
namespace {

using namespace simd;

struct Moments {
  double mean, variance;
};

double count_of(const Image& image) {
  return double(image.region.height) * image.region.width * image.shape.channels;
}

// Whole-number sums are exact in any order, so a mirror that is still to come changes no bit.
Moments of_bytes(const Image& image) {
  constexpr int kGroupsPerTotal = 4096;  // More could overflow the 32-bit lanes.
  constexpr u8x32 kPlaces = {0,  1,  2,  3,  4,  5,  6,  7,  8,  9,  10, 11, 12, 13, 14, 15,
                             16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31};
  uint64_t sum = 0, squares = 0;
  for (int x = 0; x < image.region.width; x += 32) {
    const auto inside = (u8x32)(kPlaces < uint8_t(std::min(image.region.width - x, 32)));
    for (int c = 0; c < image.shape.channels; ++c) {
      for (int top = 0; top < image.region.height; top += kGroupsPerTotal) {
        const uint8_t* from = image.row(c, image.region.top + top) + x;
        i32x8 lane_sums = {}, lane_squares = {};
        for (int rows = std::min(kGroupsPerTotal, image.region.height - top); rows--;) {
          const auto pairs = (u16x16)(load<u8x32>(from) & inside);
          const auto even = (i16x16)(pairs & 0xFF), odd = (i16x16)(pairs >> 8);
          lane_sums += dot_pairs(even + odd, splat<i16x16>(1));
          lane_squares += dot_pairs(even, even) + dot_pairs(odd, odd);
          from += image.row_stride;
        }
        for (int lane = 0; lane < 8; ++lane) sum += lane_sums[lane], squares += lane_squares[lane];
      }
    }
  }
  const double mean = sum / count_of(image);
  return {mean, squares / count_of(image) - mean * mean};
}

Moments of_floats(const Image& image) {
  // Counting from one of the values keeps the variance accurate where the mean is large.
  const double origin = *image.row<float>(0, image.region.top);
  double sums[4] = {}, squares[4] = {};
  for (int c = 0; c < image.shape.channels; ++c) {
    for (int y = image.region.top; y < image.region.bottom(); ++y) {
      const float* row = image.row<float>(c, y);
      for (int x = 0; x < image.region.width; ++x) {
        const double value = row[x] - origin;
        sums[x & 3] += value;
        squares[x & 3] += value * value;
      }
    }
  }
  const auto mean = [&](double* of) { return (of[0] + of[1] + of[2] + of[3]) / count_of(image); };
  return {origin + mean(sums), mean(squares) - mean(sums) * mean(sums)};
}

class Standardize : public FusableOp {
 public:
  explicit Standardize(Args&) {}

  Shape shape(Shape in, int) const override { return in.as(Type::f32); }

  bool joins(const Pass& pass, Shape in, Rect, int) const override {
    return in.type == Type::u8 ? !pass.resizer : !pass.pending();
  }

  void defer(Pass& pass, Rect, int, Scratch&) const override {
    const Image& image = pass.image;
    const auto [mean, variance] = image.shape.type == Type::u8 ? of_bytes(image) : of_floats(image);
    const double deviation = std::sqrt(std::max(variance, 1 / count_of(image)));
    pass.scales.assign(image.shape.channels, {float(mean), float(1 / deviation)});
  }
};

const Register<Standardize> standardize("Standardize");

}  // namespace
}  // namespace feedline
