#include "kernels/resize.h"
#include "op.h"

namespace feedline {
namespace {

class Resample : public FusableOp {
 public:
  explicit Resample(Args& args)
      : height_(args.take("height")),
        width_(args.take("width")),
        filter_(filter_named(args.text("filter"))),
        antialias_(args.take("antialias").number(0)),
        across_first_(args.take("across_first").number(0)) {}

  Shape shape(Shape in, int sample) const override {
    return {height_.integer(sample), width_.integer(sample), in.channels, in.type};
  }

  Rect needs(Shape in, Rect wanted, int sample) const override {
    const auto along = [&](int from, int to, Span span) {
      return from == to ? span : reach(axis(from, to), span);
    };
    const Span rows = along(in.height, height_.integer(sample), {wanted.top, wanted.bottom()});
    const Span columns = along(in.width, width_.integer(sample), {wanted.left, wanted.right()});
    return {rows.start, columns.start, rows.end - rows.start, columns.end - columns.start};
  }

  bool joins(const Pass& pass, Shape, Rect, int) const override { return !pass.pending(); }

  void defer(Pass& pass, Rect wanted, int sample, Scratch& scratch) const override {
    const Shape in = pass.image.shape, out = shape(in, sample);
    const auto down = [&] {
      pass.resizer.emplace(Taps(axis(in.height, out.height), {wanted.top, wanted.bottom()}));
    };
    const bool down_first = in.width != out.width && pillow_goes_down_first(in, out);
    if (down_first) {
      down();
      const Shape strip{wanted.height, pass.image.region.width, in.channels, in.type};
      pass = Pass(pass.finish(strip, strip.whole(), scratch));
    }
    if (in.width != out.width) {
      const Taps taps(axis(in.width, out.width), {wanted.left, wanted.right()});
      pass.image = resize_across(pass.image, taps, scratch);
    }
    if (in.height != out.height && !down_first) return down();
    pass.image.shape = out;
    pass.image.region = wanted;
  }

 private:
  // uint8 is clamped between the passes, so where bicubic overshoots their order shows.
  bool pillow_goes_down_first(Shape in, Shape out) const {
    return antialias_ && !across_first_ &&
           in.height - out.height > std::max(2 * (in.width - out.width), 0);
  }

  Axis axis(int from, int to) const { return {from, to, filter_, antialias_}; }

  Column height_, width_;
  Filter filter_;
  bool antialias_, across_first_;
};

const Register<Resample> resample("Resample");

}  // namespace
}  // namespace feedline
