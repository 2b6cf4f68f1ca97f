#include "kernels/luma.h"
#include "op.h"

namespace feedline {
namespace {

// To grey or RGB from grey or RGB, dropping an alpha channel.
class Channels : public PixelOp {
 public:
  explicit Channels(Args& args) : count_(args.take("count").integer(0)) {}

  Shape shape(Shape in, int) const override { return {in.height, in.width, count_, in.type}; }

  Image apply(const Image& in, Rect wanted, int sample, Scratch& scratch) const override {
    const bool grey = in.shape.channels < 3;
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
  int count_;
};

const Register<Channels> channels("Channels");

}  // namespace
}  // namespace feedline
