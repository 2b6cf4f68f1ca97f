#include <cstring>

#include "kernels/border.h"
#include "op.h"

namespace feedline {
namespace {

// For the rows of small images, a call of memcpy costs more than the copying.
inline void copy_bytes(const uint8_t* from, size_t count, uint8_t* to) {
  if (count < 16 || count > 32) return void(std::memcpy(to, from, count));
  std::memcpy(to, from, 16);
  std::memcpy(to + count - 16, from + count - 16, 16);
}

// A window that may reach outside the image, which is how padding is done too.
class Crop : public Op {
 public:
  explicit Crop(Args& args)
      : top_(args.take("top")),
        left_(args.take("left")),
        height_(args.take("height")),
        width_(args.take("width")),
        fill_(args.take("fill")),
        border_(border_named(args.text("border"))) {}

  Shape shape(Shape in, int sample) const override { return in.covering(kept(in, sample)); }

  // The edge of padding would lie inside a reduced pixel.
  std::optional<int> most_halvings(Shape in, int sample) const override {
    const Rect window = kept(in, sample);
    if (intersection(window, in.whole()) == window) return {};
    return 0;
  }

  Rect needs(Shape in, Rect wanted, int sample) const override {
    const Rect window = source(in, wanted, sample), inside = intersection(window, in.whole());
    if (inside != window && border_ != Border::constant) return in.whole();
    return inside.empty() ? Rect{0, 0, 1, 1} : inside;
  }

  bool keeps_rows(Shape in, Rect wanted, int sample) const override {
    const Rect window = source(in, wanted, sample);
    return intersection(window, in.whole()) == window;
  }

  // The op before has made just this window, so there is nothing left to do.
  bool joins(const Pass& pass, Shape in, Rect wanted, int sample) const override {
    return pass.pending() && keeps_rows(in, wanted, sample);
  }

  Image apply(const Image& in, Rect wanted, int sample, Scratch& scratch) const override {
    const Rect window = source(in.shape, wanted, sample);
    const Rect inside = intersection(window, in.shape.whole());
    Image out = inside == window ? in : scratch.image(in.shape, window);
    if (inside != window) {
      with_type(in.shape.type, [&]<class T>(T) {
        border_ == Border::constant ? fill_around<T>(in, inside, out, sample) : extend<T>(in, out);
      });
    }
    out.shape = shape(in.shape, sample);
    out.region = wanted;
    return out;
  }

 private:
  // Measured as in.picture() is.
  Rect kept(Shape in, int sample) const {
    return {top_.integer(sample) + in.reduction.top, left_.integer(sample) + in.reduction.left,
            height_.integer(sample), width_.integer(sample)};
  }

  Rect source(Shape in, Rect wanted, int sample) const {
    const Rect window = kept(in, sample);
    return wanted.moved(window.top >> in.reduction.halvings, window.left >> in.reduction.halvings);
  }

  template <class T>
  void fill_around(const Image in, Rect inside, const Image out, int sample) const {
    for (int c = 0; c < in.shape.channels; ++c) {
      std::fill_n(out.row<T>(c, out.region.top), out.plane_stride / sizeof(T),
                  T(fill_.of_channel(sample, c)));
      if (inside.empty()) continue;
      for (int y = inside.top; y < inside.bottom(); ++y) {
        copy_bytes(in.row(c, y), inside.width * sizeof(T),
                   out.row(c, y) + (inside.left - out.region.left) * sizeof(T));
      }
    }
  }

  template <class T>
  void extend(const Image& in, const Image& out) const {
    std::vector<int> columns(out.region.width);
    for (int x = 0; x < out.region.width; ++x) {
      columns[x] = fold(out.region.left + x, in.shape.width, border_);
    }
    for (int c = 0; c < in.shape.channels; ++c) {
      for (int y = out.region.top; y < out.region.bottom(); ++y) {
        const T* from = in.row<T>(c, fold(y, in.shape.height, border_));
        T* to = out.row<T>(c, y);
        for (const int column : columns) *to++ = from[column];
      }
    }
  }

  Column top_, left_, height_, width_, fill_;
  Border border_;
};

const Register<Crop> crop("Crop");

}  // namespace
}  // namespace feedline
