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
    const auto along = [](const Axis& axis, Span span) {
      return axis.in_size == axis.out_size ? span : reach(axis, span);
    };
    const Span rows = along(vertical(in, sample), {wanted.top, wanted.bottom()});
    const Span columns = along(horizontal(in, sample), {wanted.left, wanted.right()});
    return {rows.start, columns.start, rows.end - rows.start, columns.end - columns.start};
  }

  // Nearest must give values that the image has, and no averages.
  std::optional<int> most_halvings(Shape in, int sample) const override {
    return filter_ == Filter::nearest ? 0 : halvings_between(in, shape(in, sample));
  }

  std::optional<Taps> taps_across(Shape in, Rect wanted, int sample) const override {
    const Shape out = shape(in, sample);
    if (in.width == out.width || pillow_goes_down_first(in, out)) return {};
    return Taps(horizontal(in, sample), {wanted.left, wanted.right()});
  }

  bool joins(const Pass& pass, Shape, Rect, int) const override { return !pass.pending(); }

  void defer(Pass& pass, Rect wanted, int sample, Scratch& scratch) const override {
    const Shape in = pass.image.shape, out = shape(in, sample);
    const auto down = [&] {
      pass.resizer.emplace(Taps(vertical(in, sample), {wanted.top, wanted.bottom()}));
    };
    const bool down_first = in.width != out.width && pillow_goes_down_first(in, out);
    if (down_first) {
      down();
      const Shape strip{wanted.height, pass.image.region.width, in.channels, in.type};
      pass = Pass(pass.finish(strip, strip.whole(), scratch));
    }
    if (in.width != out.width) {
      const Taps taps(horizontal(in, sample), {wanted.left, wanted.right()});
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

  Axis vertical(Shape in, int sample) const {
    const double unit = 1.0 / (1 << in.reduction.halvings);
    return {in.height,  height_.integer(sample), filter_,
            antialias_, in.reduction.top * unit, in.reduction.bottom * unit};
  }

  Axis horizontal(Shape in, int sample) const {
    const double unit = 1.0 / (1 << in.reduction.halvings);
    return {in.width,   width_.integer(sample),   filter_,
            antialias_, in.reduction.left * unit, in.reduction.right * unit};
  }

  Column height_, width_;
  Filter filter_;
  bool antialias_, across_first_;
};

const Register<Resample> resample("Resample");

}  // namespace
}  // namespace feedline
