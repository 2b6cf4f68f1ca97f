// TensorFlow's resizes without antialiasing. Every float operation comes in TensorFlow's order,
// because truncating to uint8 turns a difference in the last bit into a whole level.
#include <array>
#include <cmath>
#include <utility>

#include "kernels/rows.h"
#include "kernels/taps.h"

namespace feedline {
namespace {

using namespace simd;

// Where each output pixel lies in the input, along one axis.
struct Ruler {
  // `picture` is measured as Shape::picture() is.
  Ruler(int from, Span picture, int halvings, int to, bool legacy)
      : size(from),
        scale(float(picture.end - picture.start) / to),
        legacy(legacy),
        unit(1.0f / (1 << halvings)),
        origin((picture.start + 0.5f) * unit - 0.5f) {}

  float position(int output) const {
    const float full = legacy ? float(output) * scale : (float(output) + 0.5f) * scale - 0.5f;
    return origin + full * unit;
  }
  int before(int output) const { return int(std::floor(position(output))); }
  float fraction(int output) const { return position(output) - std::floor(position(output)); }
  int inside(int input) const { return std::clamp(input, 0, size - 1); }
  int nearest(int output) const {
    return inside(int((float(output) + (legacy ? 0.0f : 0.5f)) * scale));
  }

  Span reach(Filter filter, int first, int last) const {
    if (filter == Filter::nearest) return {nearest(first), nearest(last) + 1};
    const int extra = filter != Filter::bilinear;
    return {inside(before(first) - extra), inside(before(last) + 1 + extra) + 1};
  }

  // For the inputs from before() - 1 on. The fraction is rounded to 1/1024.
  std::array<float, 4> cubic_weights(int output) const {
    const double a = legacy ? -0.75 : -0.5, t = std::nearbyint(fraction(output) * 1024) / 1024;
    const auto near = [a](double x) { return float(((a + 2) * x - (a + 3)) * x * x + 1); };
    const auto far = [a](double x) { return float(((a * x - 5 * a) * x + 8 * a) * x - 4 * a); };
    std::array<float, 4> weights = {far(1 + t), near(t), near(1 - t), far(2 - t)};
    if (legacy) return weights;
    for (int k = 0, input = before(output) - 1; k < 4; ++k, ++input) {
      if (input != inside(input)) weights[k] = 0;
    }
    const float share = 1 / (weights[0] + weights[1] + weights[2] + weights[3]);
    for (float& weight : weights) weight *= share;
    return weights;
  }

  int size;
  float scale;
  bool legacy;
  float unit, origin;  // The size and place of the first full-size pixel: 1 and 0 unless reduced.
};

// Fills a row of `out` with the vectors that `make` gives for each x.
template <class Make>
void put_row(const Image& out, int channel, int y, Make make) {
  const int width = out.region.width;
  with_type(out.shape.type, [&]<class T>(T) { fill_row(out.row<T>(channel, y), width, make); });
}

// put_row() asks for whole groups of 32 columns. The spare ones repeat the last.
int groups_of_eight(Rect region) { return (region.width + 31) / 32 * 4; }
int column_of(Rect region, int x) { return region.left + std::min(x, region.width - 1); }

// The horizontal half of a bilinear resize.
class Across {
 public:
  Across(const Ruler& ruler, Rect in, Rect out) : groups_(groups_of_eight(out)) {
    for (int x = 0; x < 8 * int(groups_.size()); ++x) {
      Group& group = groups_[x / 8];
      const int lane = x % 8, column = column_of(out, x), before = ruler.before(column);
      group.left[lane] = ruler.inside(before) - in.left;
      group.right[lane] = ruler.inside(before + 1) - in.left;
      group.fraction[lane] = ruler.fraction(column);
      const int start = group.left[lane & 4];
      group.left_picks[lane] = 0x80808000 | (group.left[lane] - start);
      group.right_picks[lane] = 0x80808000 | (group.right[lane] - start);
      close_ &= group.right[lane] - start < 16;
    }
  }

  template <class T>
  void operator()(const T* from, float* to) const {
    const auto blend = [&](auto pair_of) {
      for (const Group& group : groups_) {
        const auto [left, right] = pair_of(group);
        store(to, left + (right - left) * load<f32x8>(group.fraction));
        to += 8;
      }
    };
    if (sizeof(T) == 1 && close_) {
      return blend([from](const Group& group) {
        const u8x32 bytes = load_halves(from + group.left[0], from + group.left[4]);
        const auto floats = [bytes](const uint32_t* picks) {
          return __builtin_convertvector((i32x8)pick(bytes, load<u8x32>(picks)), f32x8);
        };
        return std::pair(floats(group.left_picks), floats(group.right_picks));
      });
    }
    const auto gather = [from](const int* at) {
      using Lanes = std::conditional_t<sizeof(T) == 1, i32x8, f32x8>;
      return __builtin_convertvector(Lanes{from[at[0]], from[at[1]], from[at[2]], from[at[3]],
                                           from[at[4]], from[at[5]], from[at[6]], from[at[7]]},
                                     f32x8);
    };
    blend([&](const Group& group) { return std::pair(gather(group.left), gather(group.right)); });
  }

 private:
  struct Group {
    int left[8], right[8];
    uint32_t left_picks[8], right_picks[8];
    float fraction[8];
  };
  std::vector<Group> groups_;
  bool close_ = true;  // Any four neighbouring outputs read within 16 pixels.
};

template <class T>
void bilinear(const Image& in, Ruler rows, Ruler columns, const Image& out, Scratch& scratch) {
  const Across across(columns, in.region, out.region);
  // Two neighbouring input rows are one odd and one even, so each has a place of its own.
  const Image lines = scratch.image({2, out.region.width, in.shape.channels, Type::f32});
  int held[2] = {-1, -1};
  for (int y = out.region.top; y < out.region.bottom(); ++y) {
    const int above = rows.inside(rows.before(y)), below = rows.inside(rows.before(y) + 1);
    for (const int input : {above, below}) {
      if (std::exchange(held[input & 1], input) == input) continue;
      for (int c = 0; c < in.shape.channels; ++c) {
        across(in.row<T>(c, input), lines.row<float>(c, input & 1));
      }
    }
    const float fraction = rows.fraction(y);
    for (int c = 0; c < in.shape.channels; ++c) {
      const float *upper = lines.row<float>(c, above & 1), *lower = lines.row<float>(c, below & 1);
      put_row(out, c, y, [=](int x) {
        return load_floats(upper + x) +
               (load_floats(lower + x) - load_floats(upper + x)) * fraction;
      });
    }
  }
}

// Unlike the bilinear resize, this one goes down the columns first.
template <class T>
void bicubic(const Image& in, Ruler rows, Ruler columns, const Image& out, Scratch& scratch) {
  struct Group {
    int first[8];
    float weights[4][8];
  };
  std::vector<Group> groups(groups_of_eight(out.region));
  for (int x = 0; x < 8 * int(groups.size()); ++x) {
    const int column = column_of(out.region, x);
    groups[x / 8].first[x % 8] = columns.before(column) - 1 - in.region.left;
    const auto weights = columns.cubic_weights(column);
    for (int k = 0; k < 4; ++k) groups[x / 8].weights[k][x % 8] = weights[k];
  }
  const int width = in.region.width;
  const Image padded = scratch.image({1, width + 16, 1, Type::f32});
  float* line = padded.row<float>(0, 0) + 8;

  for (int y = out.region.top; y < out.region.bottom(); ++y) {
    const auto weights = rows.cubic_weights(y);
    for (int c = 0; c < in.shape.channels; ++c) {
      const T* from[4];
      for (int k = 0; k < 4; ++k) from[k] = in.row<T>(c, rows.inside(rows.before(y) - 1 + k));
      for (int x = 0; x < width; x += 8) {
        const auto term = [&](int k) { return load_floats(from[k] + x) * weights[k]; };
        store(line + x, term(0) + term(1) + term(2) + term(3));
      }
      std::fill_n(line - 2, 2, line[0]);
      std::fill_n(line + width, 3, line[width - 1]);
      put_row(out, c, y, [line, all = groups.data()](int x) {
        const Group& group = all[x / 8];
        const auto taps = [&](int lane) {
          return (f32x8)load_halves(line + group.first[lane], line + group.first[lane + 4]);
        };
        const auto low = [](f32x8 a, f32x8 b) { return shuffle<0, 8, 1, 9, 4, 12, 5, 13>(a, b); };
        const auto high = [](f32x8 a, f32x8 b) {
          return shuffle<2, 10, 3, 11, 6, 14, 7, 15>(a, b);
        };
        // A 4x4 transpose in each half turns four taps of an output into one tap of four outputs.
        const f32x8 a = low(taps(0), taps(2)), b = low(taps(1), taps(3));
        const f32x8 d = high(taps(0), taps(2)), e = high(taps(1), taps(3));
        const auto weight = [&](int k) { return load_floats(group.weights[k]); };
        return low(a, b) * weight(0) + high(a, b) * weight(1) + low(d, e) * weight(2) +
               high(d, e) * weight(3);
      });
    }
  }
}

template <class T>
void nearest(const Image& in, Ruler rows, Ruler columns, const Image& out) {
  std::vector<int> inputs(out.region.width);
  for (int x = 0; x < out.region.width; ++x) {
    inputs[x] = columns.nearest(out.region.left + x) - in.region.left;
  }
  for (int c = 0; c < in.shape.channels; ++c) {
    for (int y = out.region.top; y < out.region.bottom(); ++y) {
      const T* from = in.row<T>(c, rows.nearest(y));
      T* to = out.row<T>(c, y);
      for (const int input : inputs) *to++ = from[input];
    }
  }
}

class Interpolate : public Op {
 public:
  explicit Interpolate(Args& args)
      : height_(args.take("height")),
        width_(args.take("width")),
        filter_(filter_named(args.text("filter"))),
        legacy_(args.take("legacy").number(0)),
        type_(args.take("truncate").number(0) ? Type::u8 : Type::f32) {}

  Shape shape(Shape in, int sample) const override {
    return {height_.integer(sample), width_.integer(sample), in.channels,
            filter_ == Filter::nearest ? in.type : type_};
  }

  Rect needs(Shape in, Rect wanted, int sample) const override {
    const Span y = rows(in, sample).reach(filter_, wanted.top, wanted.bottom() - 1);
    const Span x = columns(in, sample).reach(filter_, wanted.left, wanted.right() - 1);
    return {y.start, x.start, y.end - y.start, x.end - x.start};
  }

  std::optional<int> most_halvings(Shape in, int sample) const override {
    return filter_ == Filter::nearest ? 0 : halvings_between(in, shape(in, sample));
  }

  Image apply(const Image& in, Rect wanted, int sample, Scratch& scratch) const override {
    const Image out = scratch.image(shape(in.shape, sample), wanted);
    const Ruler y = rows(in.shape, sample), x = columns(in.shape, sample);
    with_type(in.shape.type, [&]<class T>(T) {
      if (filter_ == Filter::nearest) return nearest<T>(in, y, x, out);
      (filter_ == Filter::bilinear ? bilinear<T> : bicubic<T>)(in, y, x, out, scratch);
    });
    return out;
  }

 private:
  Ruler rows(Shape in, int sample) const {
    const Span picture{in.picture().top, in.picture().bottom()};
    return {in.height, picture, in.reduction.halvings, height_.integer(sample), legacy_};
  }

  Ruler columns(Shape in, int sample) const {
    const Span picture{in.picture().left, in.picture().right()};
    return {in.width, picture, in.reduction.halvings, width_.integer(sample), legacy_};
  }

  Column height_, width_;
  Filter filter_;
  bool legacy_;
  Type type_;
};

const Register<Interpolate> interpolate("Interpolate");

}  // namespace
}  // namespace feedline
