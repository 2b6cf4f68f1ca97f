// The three ops from which every flip and quarter turn is made.
#include <array>

#include "op.h"
#include "simd.h"

namespace feedline {
namespace {

class Mirror : public FusableOp {
 public:
  explicit Mirror(Args&) {}

  Shape shape(Shape in, int) const override {
    const Reduction cut = in.reduction;
    in.reduction.left = cut.right, in.reduction.right = cut.left;
    return in;
  }

  std::optional<int> most_halvings(Shape, int) const override { return {}; }

  Rect needs(Shape in, Rect wanted, int) const override {
    return {wanted.top, in.width - wanted.right(), wanted.height, wanted.width};
  }

  void defer(Pass& pass, Rect, int, Scratch&) const override { pass.mirror = !pass.mirror; }
};

class Flip : public Op {
 public:
  explicit Flip(Args&) {}

  Shape shape(Shape in, int) const override {
    const Reduction cut = in.reduction;
    in.reduction.top = cut.bottom, in.reduction.bottom = cut.top;
    return in;
  }

  std::optional<int> most_halvings(Shape, int) const override { return {}; }

  Rect needs(Shape in, Rect wanted, int) const override {
    return {in.height - wanted.bottom(), wanted.left, wanted.height, wanted.width};
  }

  Image apply(const Image& in, Rect wanted, int, Scratch&) const override {
    Image out = in;
    out.data = in.row(0, in.region.bottom() - 1);
    out.row_stride = -in.row_stride;
    out.region = wanted;
    return out;
  }
};

// Both make some columns of one channel of `out`, counted from the left of its region.
void transpose_floats(const Image in, int c, Span columns, const Image out) {
  for (int y = 0; y < out.region.height; ++y) {
    float* to = out.row<float>(c, out.region.top + y);
    for (int x = columns.start; x < columns.end; ++x)
      to[x] = in.row<float>(c, in.region.top + x)[y];
  }
}

// Takes 16 rows of 32 pixels at a time. Four rounds of interleaving transpose each half.
void transpose_bytes(const Image in, int c, Span columns, const Image out) {
  const int height = out.region.height;
  for (int y = 0; y < height; y += 32) {
    for (int x = columns.start; x < columns.end; x += 16) {
      std::array<simd::u8x32, 16> rows;
      for (int i = 0; i < 16; ++i) {
        const int row = in.region.top + std::min(x + i, columns.end - 1);
        rows[i] = simd::load<simd::u8x32>(in.row(c, row) + y);
      }
      for (int round = 0; round < 4; ++round) {
        const auto before = rows;
        for (int i = 0; i < 8; ++i) {
          rows[2 * i] = simd::zip_low(before[i], before[i + 8]);
          rows[2 * i + 1] = simd::zip_high(before[i], before[i + 8]);
        }
      }
      for (int i = 0; i < std::min(32, height - y); ++i) {
        const auto half = simd::half<simd::u8x16>(rows[i % 16], i / 16);
        simd::store(out.row(c, out.region.top + y + i) + x, half);
      }
    }
  }
}

class Transpose : public Op {
 public:
  explicit Transpose(Args&) {}

  Shape shape(Shape in, int) const override {
    const Reduction cut = in.reduction;
    return {in.width,
            in.height,
            in.channels,
            in.type,
            {cut.halvings, cut.left, cut.top, cut.right, cut.bottom}};
  }

  std::optional<int> most_halvings(Shape, int) const override { return {}; }

  Rect needs(Shape, Rect wanted, int) const override {
    return {wanted.left, wanted.top, wanted.width, wanted.height};
  }

  Image apply(const Image& in, Rect wanted, int sample, Scratch& scratch) const override {
    const Image out = scratch.image(shape(in.shape, sample), wanted);
    for (int c = 0; c < in.shape.channels; ++c) {
      // In strips, so that the rows being read stay in cache.
      for (int strip = 0; strip < wanted.width; strip += 64) {
        const Span columns{strip, std::min(strip + 64, wanted.width)};
        (in.shape.type == Type::u8 ? transpose_bytes : transpose_floats)(in, c, columns, out);
      }
    }
    return out;
  }
};

const Register<Mirror> mirror("Mirror");
const Register<Flip> flip("Flip");
const Register<Transpose> transpose("Transpose");

}  // namespace
}  // namespace feedline
