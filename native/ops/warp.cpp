// An affine or perspective warp by Pillow's rules: a pixel whose centre comes from outside the
// image gets the fill, any other interpolates with the edge repeated, and bytes are truncated.
#include <array>
#include <cmath>

#include "kernels/rows.h"

namespace feedline {
namespace {

using namespace simd;

// Bicubic taps reach this far past the edge.
constexpr int kMargin = 2;

// Up to four channels are warped at once, side by side, so that one load brings all that a pixel
// needs from a row. Gathers from planes take three times as long.
constexpr int kGroup = 4;

inline void interleave32(const uint8_t* const from[kGroup], int x, uint8_t* to) {
  const auto plane = [&](int c) { return load<u8x32>(from[c] + x); };
  const u8x32 even[2] = {zip_low(plane(0), plane(2)), zip_high(plane(0), plane(2))};
  const u8x32 odd[2] = {zip_low(plane(1), plane(3)), zip_high(plane(1), plane(3))};
  for (int i = 0; i < 2; ++i, to += 32) {
    store_halves(to, to + 64, zip_low(even[i], odd[i]));
    store_halves(to + 16, to + 80, zip_high(even[i], odd[i]));
  }
}

// The region's channels from `first` on, side by side and with the edge repeated around them.
template <class T>
Image interleaved(const Image& in, int first, Scratch& scratch) {
  const int height = in.region.height, width = in.region.width;
  const Image out =
      scratch.image({height + 2 * kMargin, (width + 2 * kMargin) * kGroup, 1, in.shape.type});
  for (int y = 0; y < out.shape.height; ++y) {
    const auto plane = [&](int c) {
      return in.row<T>(std::min(first + c, in.shape.channels - 1),
                       in.region.top + std::clamp(y - kMargin, 0, height - 1));
    };
    const T* from[kGroup] = {plane(0), plane(1), plane(2), plane(3)};
    T* to = out.row<T>(0, y) + kMargin * kGroup;
    int x = 0;
    if constexpr (kIsByte<T>) {
      for (; x + 32 <= width; x += 32) interleave32(from, x, to + x * kGroup);
    }
    for (; x < width; ++x) {
      for (int c = 0; c < kGroup; ++c) to[x * kGroup + c] = from[c][x];
    }
    for (x = 0; x < kMargin; ++x) {
      std::copy_n(to, kGroup, to - (x + 1) * kGroup);
      std::copy_n(to + (width - 1) * kGroup, kGroup, to + (width + x) * kGroup);
    }
  }
  return out;
}

// Where eight output pixels fall along one axis of the input.
template <int kTaps>
struct Places {
  i32x8 inside;
  i32x8 first;  // The first tap, counted from the start of the margin.
  f32x8 fraction;

  Places() = default;

  // They lie at `start` plus `steps`. Floats could not hold `start` well enough in a large image.
  // The input holds `size` pixels from `origin` on.
  Places(double start, f32x8 steps, int origin, int size) {
    const double near = std::clamp(start, -0x1p30, 0x1p30);
    const f32x8 rest = steps + float(near - int(near));
    i32x8 pixel = __builtin_convertvector(rest, i32x8);
    pixel += __builtin_convertvector(pixel, f32x8) > rest;
    fraction = rest - __builtin_convertvector(pixel, f32x8);
    pixel += int(near) - origin;
    inside = (pixel >= 0) & (pixel < size);
    pixel &= inside;
    if constexpr (kTaps > 1) {
      const i32x8 before_centre = fraction < 0.5f;
      pixel += before_centre - (kTaps / 2 - 1);
      fraction += before_centre ? splat<f32x8>(0.5f) : splat<f32x8>(-0.5f);
    }
    first = pixel + kMargin;
  }
};

inline f32x8 interpolate(const std::array<f32x8, 1>& v, f32x8) { return v[0]; }

inline f32x8 interpolate(const std::array<f32x8, 2>& v, f32x8 t) {
  return v[0] + t * (v[1] - v[0]);
}

// The cubic convolution with a = -1, in a form that keeps a flat area exactly flat.
inline f32x8 interpolate(const std::array<f32x8, 4>& v, f32x8 t) {
  const f32x8 rise = v[1] - v[0], cubic = rise + (v[3] - v[2]);
  return v[1] + t * ((v[2] - v[0]) + t * (t * cubic - (cubic + rise)));
}

// From here on a vector holds the channels of two pixels: of eight, numbers kPair and kPair + 4.
template <int kPair, class V>
inline V of_pair(V eight) {
  constexpr int kLow = kPair, kHigh = kPair + 4;
  return shuffle<kLow, kLow, kLow, kLow, kHigh, kHigh, kHigh, kHigh>(eight, eight);
}

// Interpolates along a row, for the two pixels whose first taps are at `low` and `high`.
template <class T, int kTaps>
struct Across {
  f32x8 fraction;

  template <int kPair>
  f32x8 at(const uint8_t* low, const uint8_t* high) const {
    std::array<f32x8, kTaps> values;
    for (int i = 0; i < kTaps; ++i) values[i] = (f32x8)load_halves(low + 16 * i, high + 16 * i);
    return interpolate(values, of_pair<kPair>(fraction));
  }
};

// Bytes are weighed two taps at a time, in fixed point.
template <int kTaps>
struct Across<uint8_t, kTaps> {
  static constexpr int kOne = 1 << 14;
  i32x8 early, late = {};

  explicit Across(f32x8 t) {
    const auto fixed = [](f32x8 weight) { return __builtin_convertvector(weight * kOne, i32x8); };
    const auto both = [](i32x8 low, i32x8 high) { return (low & 0xFFFF) | high << 16; };
    if constexpr (kTaps == 4) {
      const f32x8 s = 1 - t;
      const i32x8 first = fixed(-t * s * s), last = fixed(-t * t * s), third = fixed(t + t * t * s);
      early = both(first, kOne - first - third - last);
      late = both(third, last);
    } else {
      early = both(kOne - fixed(t), fixed(t));
    }
  }

  template <int kPair>
  f32x8 at(const uint8_t* low, const uint8_t* high) const {
    const u8x32 bytes = load_halves(low, high);
    const auto weighed = [&](uint32_t first_byte, i32x8 weights) {
      const u32x8 picks = u32x8{0, 1, 2, 3, 0, 1, 2, 3} * 0x10001 + first_byte * 0x10001;
      const u8x32 taps = pick(bytes, (u8x32)(picks + 0x80048000));
      return dot_pairs((i16x16)taps, (i16x16)of_pair<kPair>(weights));
    };
    const i32x8 sum = kTaps == 4 ? weighed(0, early) + weighed(8, late) : weighed(0, early);
    return __builtin_convertvector(sum, f32x8);
  }
};

// Eight pixels of up to four channels.
template <class T, int kTaps>
struct Eight {
  const uint8_t* taps[8];
  ptrdiff_t row_stride;
  Across<T, kTaps> across;
  f32x8 down;

  Eight(const Image& source, const Places<kTaps>& row, const Places<kTaps>& column)
      : row_stride(source.row_stride), across{column.fraction}, down(row.fraction) {
    const i32x8 pixels = row.first * int(row_stride / (kGroup * sizeof(T))) + column.first;
    for (int i = 0; i < 8; ++i) taps[i] = source.data + uint32_t(pixels[i]) * (kGroup * sizeof(T));
  }

  template <int kPair>
  f32x8 pair() const {
    std::array<f32x8, kTaps> lines;
    for (int i = 0; i < kTaps; ++i) {
      const ptrdiff_t below = i * row_stride;
      lines[i] = across.template at<kPair>(taps[kPair] + below, taps[kPair + 4] + below);
    }
    return interpolate(lines, of_pair<kPair>(down));
  }

  // Each channel's eight values in turn.
  std::array<f32x8, kGroup> channels(i32x8 inside, const std::array<float, kGroup>& fill) const {
    const f32x8 pairs[4] = {pair<0>(), pair<1>(), pair<2>(), pair<3>()};
    std::array<f32x8, kGroup> planes;
    for (int c = 0; c < kGroup; ++c) {
      for (int i = 0; i < 8; ++i) planes[c][i] = inside[i] ? pairs[i % 4][i / 4 * 4 + c] : fill[c];
    }
    return planes;
  }

  u64x4 channels(i32x8 inside, const std::array<uint8_t, kGroup>& fill) const {
    i32x8 pixels;
    if constexpr (kTaps == 1) {
      const auto one = [&](int i) { return load<int32_t>(taps[i]); };
      pixels = i32x8{one(0), one(1), one(2), one(3), one(4), one(5), one(6), one(7)};
    } else {
      const auto whole = [&](f32x8 sum) { return __builtin_convertvector(sum, i32x8) >> 14; };
      pixels = (i32x8)narrow(narrow(whole(pair<0>()), whole(pair<1>())),
                             narrow(whole(pair<2>()), whole(pair<3>())));
    }
    pixels = inside ? pixels : splat<i32x8>(load<int32_t>(&fill));
    const auto by_channel = (u8x32)(u32x8{0, 1, 2, 3, 0, 1, 2, 3} * 0x01010101 + 0x0C080400);
    const auto halves = (u32x8)pick((u8x32)pixels, by_channel);
    return (u64x4)shuffle<0, 4, 1, 5, 2, 6, 3, 7>(halves, halves);
  }
};

class Warp : public Op {
 public:
  explicit Warp(Args& args)
      : matrix_(args.take("matrix")),
        tilt_(args.take("tilt")),
        height_(args.take("height")),
        width_(args.take("width")),
        fill_(args.take("fill")),
        filter_(args.text("filter")) {}

  Shape shape(Shape in, int sample) const override {
    return {height_.integer(sample), width_.integer(sample), in.channels, in.type};
  }

  Rect needs(Shape in, Rect wanted, int sample) const override {
    const auto m = [&](int i) { return matrix_.number(sample, i); };
    double low[2] = {INFINITY, INFINITY}, high[2] = {-INFINITY, -INFINITY};
    for (const int y : {wanted.top, wanted.bottom()}) {
      for (const int x : {wanted.left, wanted.right()}) {
        const double depth = tilt_.number(sample, 0) * x + tilt_.number(sample, 1) * y + 1;
        if (!(depth > 0)) return in.whole();  // The horizon is in view.
        for (int axis = 0; axis < 2; ++axis) {
          const double place = (m(3 * axis) * x + m(3 * axis + 1) * y + m(3 * axis + 2)) / depth;
          low[axis] = std::min(low[axis], place);
          high[axis] = std::max(high[axis], place);
        }
      }
    }
    // Beyond the taps, this allows for the fixed point of nearest pixels.
    const double slack = kMargin + 2 + (wanted.bottom() + wanted.right()) / 65536.0;
    const auto within = [](double place, int size) {
      return int(std::clamp(place, 0.0, size - 1.0));
    };
    const int top = within(low[1] - slack, in.height), left = within(low[0] - slack, in.width);
    return {top, left, std::max(within(high[1] + slack, in.height) - top, 0) + 1,
            std::max(within(high[0] + slack, in.width) - left, 0) + 1};
  }

  Image apply(const Image& in, Rect wanted, int sample, Scratch& scratch) const override {
    // Pixels go in the same groups of eight whatever the window, or they would round apart.
    const int spare = wanted.left % 8;
    const Image out = scratch.image(shape(in.shape, sample), {wanted.top, wanted.left - spare,
                                                              wanted.height, wanted.width + spare});
    with_type(in.shape.type, [&]<class T>(T) {
      const auto kernel = filter_ == "nearest" || shifts_whole_pixels(sample) ? &Warp::warp<T, 1>
                          : filter_ == "bilinear"                             ? &Warp::warp<T, 2>
                                                                              : &Warp::warp<T, 4>;
      for (int first = 0; first < in.shape.channels; first += kGroup) {
        (this->*kernel)(interleaved<T>(in, first, scratch), in.region, out, first, sample);
      }
    });
    return out;
  }

 private:
  bool tilts(int sample) const {
    return tilt_.number(sample, 0) != 0 || tilt_.number(sample, 1) != 0;
  }

  // Then every filter gives the same pixels.
  bool shifts_whole_pixels(int sample) const {
    const auto m = [&](int i) { return matrix_.number(sample, i); };
    return m(0) == 1 && m(1) == 0 && m(3) == 0 && m(4) == 1 && m(2) == std::floor(m(2)) &&
           m(5) == std::floor(m(5)) && !tilts(sample);
  }

  template <class T, int kTaps>
  [[gnu::flatten]] void warp(const Image source, const Rect held, const Image out, int first,
                             int sample) const {
    const bool tilted = tilts(sample);
    const double g = tilt_.number(sample, 0), h = tilt_.number(sample, 1);
    double m[6];
    for (int i = 0; i < 6; ++i) m[i] = matrix_.number(sample, i);
    m[2] += m[0] / 2 + m[1] / 2;
    m[5] += m[3] / 2 + m[4] / 2;
    // Pillow picks nearest pixels in 16.16 fixed point, which decides the ties of a shear.
    if (kTaps == 1 && !tilted && (m[1] != 0 || m[3] != 0)) {
      for (double& entry : m) entry = std::floor(entry * 65536 + 0.5) / 65536;
    }
    const int count = std::min(kGroup, out.shape.channels - first);
    std::array<T, kGroup> fill;
    for (int c = 0; c < kGroup; ++c) fill[c] = T(fill_.of_channel(sample, first + c));

    const auto eight_steps = [](double step) {
      return f32x8{0, 1, 2, 3, 4, 5, 6, 7} * float(std::clamp(step, -0x1p26, 0x1p26));
    };
    const f32x8 down = eight_steps(m[3]), across = eight_steps(m[0]);

    // Finding a whole row's places first leaves each loop short enough to overlap its own turns.
    std::vector<std::pair<Places<kTaps>, Places<kTaps>>> places((out.region.width + 7) / 8);
    for (int y = out.region.top; y < out.region.bottom(); ++y) {
      const double top = m[5] + m[4] * y, left = m[2] + m[1] * y;
      auto* next = places.data();
      for (int x = out.region.left; !tilted && x < out.region.right(); x += 8) {
        *next++ = {{top + m[3] * x, down, held.top, held.height},
                   {left + m[0] * x, across, held.left, held.width}};
      }
      for (int x = out.region.left; tilted && x < out.region.right(); x += 8) {
        // (p + s i) / (w + g i) lies (s - g p / w) i / (w + g i) beyond p / w.
        const double level = g * (x + 0.5) + h * (y + 0.5) + 1, depth = level ? level : 1e-9;
        const f32x8 lanes = {0, 1, 2, 3, 4, 5, 6, 7};
        const f32x8 reach = lanes / (float(depth) + float(g) * lanes);
        const auto along = [&](double start, double step, int origin, int size) {
          const f32x8 steps = reach * float(step - g * start), limit = splat<f32x8>(0x1p29f);
          return Places<kTaps>(start, min(max(steps, -limit), limit), origin, size);
        };
        *next++ = {along((top + m[3] * x) / depth, m[3], held.top, held.height),
                   along((left + m[0] * x) / depth, m[0], held.left, held.width)};
      }
      uint8_t* to = out.row(first, y);
      for (const auto& [row, column] : places) {
        const auto planes =
            Eight<T, kTaps>(source, row, column).channels(row.inside & column.inside, fill);
        for (int c = 0; c < kGroup; ++c) {
          if (c < count) store(to + c * out.plane_stride, planes[c]);
        }
        to += 8 * sizeof(T);
      }
    }
  }

  Column matrix_, tilt_, height_, width_, fill_;
  std::string filter_;
};

const Register<Warp> warp("Warp");

}  // namespace
}  // namespace feedline
