// An affine warp by Pillow's rules: a pixel whose centre comes from outside the image gets the
// fill, any other interpolates with the edge repeated, and bytes are truncated.
#include <array>
#include <cmath>
#include <stdexcept>

#include "kernels/rows.h"

namespace feedline {
namespace {

using namespace simd;

// Bicubic taps reach this far past the edge.
constexpr int kMargin = 2;

template <class T>
Image with_margin(const Image& in, Scratch& scratch) {
  const int height = in.shape.height, width = in.shape.width;
  const Image out =
      scratch.image({height + 2 * kMargin, width + 2 * kMargin, in.shape.channels, in.shape.type});
  if (out.plane_stride > INT32_MAX) throw std::invalid_argument("too large an image to warp");
  for (int c = 0; c < in.shape.channels; ++c) {
    for (int y = 0; y < out.shape.height; ++y) {
      const T* from = in.row<T>(c, std::clamp(y - kMargin, 0, height - 1));
      T* to = std::fill_n(out.row<T>(c, y), kMargin, from[0]);
      std::fill_n(std::copy_n(from, width, to), kMargin, from[width - 1]);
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

  // They lie at start + step * (x + lane). Floats would not resolve that in a large image.
  Places(double start, double step, int x, int size) {
    const auto half = [&](f64x4 lanes) {
      const f64x4 place = start + step * (lanes + double(x));
      const f64x4 shifted = min(max(place, splat<f64x4>(-1)), splat<f64x4>(size)) + 1;
      const auto whole = __builtin_convertvector(shifted, i32x4);
      const f64x4 rest = shifted - __builtin_convertvector(whole, f64x4);
      return std::pair{whole, __builtin_convertvector(rest, f32x4)};
    };
    const auto low = half(f64x4{0, 1, 2, 3}), high = half(f64x4{4, 5, 6, 7});
    i32x8 pixel = __builtin_shufflevector(low.first, high.first, 0, 1, 2, 3, 4, 5, 6, 7) - 1;
    inside = (pixel >= 0) & (pixel < size);
    pixel &= inside;
    fraction = __builtin_shufflevector(low.second, high.second, 0, 1, 2, 3, 4, 5, 6, 7);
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

// Interpolates along a row, for eight pixels whose first taps are at `offsets` bytes.
template <class T, int kTaps>
struct Across {
  f32x8 fraction;

  f32x8 operator()(const uint8_t* row, i32x8 offsets) const {
    std::array<f32x8, kTaps> values;
    for (int i = 0; i < kTaps; ++i) values[i] = (f32x8)gather(row + i * sizeof(T), offsets);
    return interpolate(values, fraction);
  }
};

// One gather brings all the taps of a row of bytes, which are then weighed in pairs.
template <int kTaps>
struct Across<uint8_t, kTaps> {
  static constexpr int kOne = 1 << 14;
  i16x16 even, odd;

  explicit Across(f32x8 t) {
    const auto fixed = [](f32x8 weight) { return __builtin_convertvector(weight * kOne, i32x8); };
    const auto both = [](i32x8 low, i32x8 high) { return (i16x16)((low & 0xFFFF) | high << 16); };
    if constexpr (kTaps == 4) {
      const f32x8 s = 1 - t;
      const i32x8 first = fixed(-t * s * s), last = fixed(-t * t * s), third = fixed(t + t * t * s);
      even = both(first, third);
      odd = both(kOne - first - third - last, last);
    } else {
      odd = (i16x16)(kTaps == 2 ? fixed(t) : i32x8{});
      even = (i16x16)(kOne - (i32x8)odd);
    }
  }

  f32x8 operator()(const uint8_t* row, i32x8 offsets) const {
    const auto bytes = (u16x16)gather(row, offsets);
    i32x8 sum = dot_pairs((i16x16)(bytes & 0xFF), even);
    if constexpr (kTaps > 1) sum += dot_pairs((i16x16)(bytes >> 8), odd);
    return __builtin_convertvector(sum, f32x8);
  }
};

class Warp : public Op {
 public:
  explicit Warp(Args& args)
      : matrix_(args.take("matrix")),
        height_(args.take("height")),
        width_(args.take("width")),
        fill_(args.take("fill")),
        filter_(args.text("filter")) {}

  Shape shape(Shape in, int sample) const override {
    return {height_.integer(sample), width_.integer(sample), in.channels, in.type};
  }

  Image apply(const Image& in, Rect, int sample, Scratch& scratch) const override {
    const Image out = scratch.image(shape(in.shape, sample));
    with_type(in.shape.type, [&]<class T>(T) {
      const Image source = with_margin<T>(in, scratch);
      if (filter_ == "nearest") return warp<T, 1>(source, out, sample);
      filter_ == "bilinear" ? warp<T, 2>(source, out, sample) : warp<T, 4>(source, out, sample);
    });
    return out;
  }

 private:
  template <class T, int kTaps>
  void warp(const Image source, const Image out, int sample) const {
    double m[6];
    for (int i = 0; i < 6; ++i) m[i] = matrix_.number(sample, i);
    m[2] += m[0] / 2 + m[1] / 2;
    m[5] += m[3] / 2 + m[4] / 2;
    // Pillow picks nearest pixels in 16.16 fixed point, which decides the ties of a shear.
    if (kTaps == 1 && (m[1] != 0 || m[3] != 0)) {
      for (double& entry : m) entry = std::floor(entry * 65536 + 0.5) / 65536;
    }
    const int height = source.shape.height - 2 * kMargin, width = source.shape.width - 2 * kMargin;
    std::vector<float> fills(out.shape.channels);
    for (size_t c = 0; c < fills.size(); ++c) fills[c] = float(fill_.of_channel(sample, int(c)));

    for (int y = 0; y < out.shape.height; ++y) {
      for (int x = 0; x < out.shape.width; x += 8) {
        const Places<kTaps> column(m[2] + m[1] * y, m[0], x, width);
        const Places<kTaps> row(m[5] + m[4] * y, m[3], x, height);
        const i32x8 inside = column.inside & row.inside;
        const i32x8 offsets = row.first * int(source.row_stride) + column.first * int(sizeof(T));
        const bool any_inside = top_bits((u8x32)inside);
        const Across<T, kTaps> across{column.fraction};
        for (int c = 0; c < out.shape.channels; ++c) {
          f32x8 value = splat<f32x8>(fills[c]);
          if (any_inside) {
            std::array<f32x8, kTaps> lines;
            for (int i = 0; i < kTaps; ++i) lines[i] = across(source.row(c, i), offsets);
            f32x8 found = interpolate(lines, row.fraction);
            if constexpr (kIsByte<T>) found *= 1.0f / across.kOne;
            value = inside ? found : value;
          }
          put(out.row<T>(c, y) + x, value);
        }
      }
    }
  }

  static void put(float* to, f32x8 value) { store(to, value); }

  static void put(uint8_t* to, f32x8 value) {
    const auto whole = __builtin_convertvector(value, i32x8);
    store(to, ((u64x4)to_bytes(whole, whole, whole, whole))[0]);
  }

  Column matrix_, height_, width_, fill_;
  std::string filter_;
};

const Register<Warp> warp("Warp");

}  // namespace
}  // namespace feedline
