// The three ops from which every flip and quarter turn is made.
#include "op.h"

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
    with_type(in.shape.type, [&]<class T>(T) {
      for (int c = 0; c < in.shape.channels; ++c) {
        // In bands, so that the rows being read stay in cache.
        for (int band = 0; band < wanted.width; band += 64) {
          const int end = std::min(band + 64, wanted.width);
          for (int y = 0; y < wanted.height; ++y) {
            T* to = out.row<T>(c, wanted.top + y);
            for (int x = band; x < end; ++x) to[x] = in.row<T>(c, wanted.left + x)[y];
          }
        }
      }
    });
    return out;
  }
};

const Register<Mirror> mirror("Mirror");
const Register<Flip> flip("Flip");
const Register<Transpose> transpose("Transpose");

}  // namespace
}  // namespace feedline
