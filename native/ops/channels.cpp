#include <algorithm>

#include "kernels/luma.h"
#include "op.h"

namespace feedline {
namespace {

// To grey, RGB or RGBA from grey, RGB, or either with alpha.
class Channels : public PixelOp {
 public:
  explicit Channels(Args& args)
      : count_(args.take("count").integer(0)), opaque_(args.take("opaque").number(0)) {}

  Shape shape(Shape in, int) const override {
    return {in.height, in.width, count_, in.type, in.reduction};
  }

  std::optional<int> most_halvings(Shape, int) const override { return {}; }
  bool keeps_rows(Shape, Rect, int) const override { return true; }

  Image apply(const Image& in, Rect wanted, int sample, Scratch& scratch) const override {
    const bool grey = in.shape.channels < 3;
    if (count_ == 4) return in.shape.channels == 4 ? in : with_alpha(in, wanted, sample, scratch);
    if (grey || count_ == 3) {
      Image view = in;
      view.shape.channels = count_;
      if (grey) view.plane_stride = 0;
      return view;
    }
    const Image out = scratch.image(shape(in.shape, sample), wanted);
    with_type(in.shape.type, [&]<class T>(T) {
      for (int y = wanted.top; y < wanted.bottom(); ++y) {
        luma(in.row<T>(0, y), in.row<T>(1, y), in.row<T>(2, y), wanted.width, out.row<T>(0, y));
      }
    });
    return out;
  }

 private:
  Image with_alpha(const Image& in, Rect wanted, int sample, Scratch& scratch) const {
    const Image out = scratch.image(shape(in.shape, sample), wanted);
    with_type(in.shape.type, [&]<class T>(T) {
      for (int y = wanted.top; y < wanted.bottom(); ++y) {
        for (int c = 0; c < 3; ++c) {
          std::copy_n(in.row<T>(in.shape.channels < 3 ? 0 : c, y), wanted.width, out.row<T>(c, y));
        }
        if (in.shape.channels == 2) {
          std::copy_n(in.row<T>(1, y), wanted.width, out.row<T>(3, y));
        } else {
          std::fill_n(out.row<T>(3, y), wanted.width, T(opaque_));
        }
      }
    });
    return out;
  }

  int count_;
  double opaque_;
};

// Channel c of an RGB image becomes what its channel order[c] was. Other images pass through.
class Permute : public PixelOp {
 public:
  explicit Permute(Args& args) : order_(args.take("order")) {}

  Image apply(const Image& in, Rect wanted, int sample, Scratch& scratch) const override {
    if (in.shape.channels != 3) return in;
    const Image out = scratch.image(in.shape, wanted);
    for (int c = 0; c < 3; ++c) {
      for (int y = wanted.top; y < wanted.bottom(); ++y) {
        std::copy_n(in.row(order_.integer(sample, c), y), wanted.width * size_of(in.shape.type),
                    out.row(c, y));
      }
    }
    return out;
  }

 private:
  Column order_;
};

const Register<Channels> channels("Channels");
const Register<Permute> permute("Permute");

}  // namespace
}  // namespace feedline
