#include "kernels/taps.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace feedline {
namespace {

using namespace simd;

// One number for each of several outputs.
constexpr int kLanes = kRegisterBytes / sizeof(double);
using Doubles = double __attribute__((vector_size(8 * kLanes)));
using Floats = float __attribute__((vector_size(4 * kLanes)));
using Ints = int32_t __attribute__((vector_size(4 * kLanes)));

Doubles all(double value) { return splat<Doubles>(value); }

Doubles rounded_down(Doubles x) {
  const auto whole = __builtin_convertvector(__builtin_convertvector(x, Ints), Doubles);
  return whole > x ? whole - 1 : whole;
}

// How far a filter reaches on each side, before it is widened.
double radius(Filter filter) {
  return filter == Filter::lanczos   ? 3
         : filter == Filter::bicubic ? 2
         : filter == Filter::box     ? 0.5
                                     : 1;
}

// sinc(x) sinc(x / 3), both from one series by sin 3t = 3 sin t - 4 sin^3 t. Calls of std::sin
// would cost as much as the resize, and their last bit differs among systems.
Doubles lanczos(Doubles x) {
  const Doubles angle = x * (std::numbers::pi / 3), square = angle * angle;
  Doubles sinc = all(1);
#pragma GCC unroll 9
  for (int n = 18; n > 0; n -= 2) sinc = 1 - sinc * (square * (1.0 / (n * (n + 1))));
  return x < 3 ? sinc * sinc * (1 - 4.0 / 3 * sinc * sinc * square) : all(0);
}

// The filter laid over an axis. With antialiasing this is Pillow's rule: the filter widens with
// the reduction, and taps outside the image are dropped. Without, it is torch's: the edge repeats.
class Kernel {
 public:
  explicit Kernel(const Axis& axis)
      : axis_(axis),
        scale_((axis.in_size - axis.before - axis.after) / axis.out_size),
        stretch_(axis.antialias ? std::max(scale_, 1.0) : 1.0),
        shrink_(1 / stretch_),
        support_(axis.filter == Filter::area ? (scale_ + 1) / 2 : stretch_ * radius(axis.filter)) {}

  double stretch() const { return stretch_; }

  // No output has more inputs, counting those outside the image.
  int widest() const { return int(2 * support_) + 2; }

  // The inputs that outputs read, first as if the image had no edges.
  struct Inputs {
    Doubles centre, start, end, inside_start, inside_end;
  };

  Inputs inputs(Doubles outputs) const {
    const Doubles centre = axis_.before + (outputs + 0.5) * scale_;
    const Doubles start = rounded_down(centre - support_ + 0.5),
                  end = rounded_down(centre + support_ + 0.5);
    const Doubles low = max(start, all(0)), high = min(end, all(axis_.in_size));
    return axis_.antialias ? Inputs{centre, low, high, low, high}
                           : Inputs{centre, start, end, low, high};
  }

  [[gnu::always_inline]] Doubles weight(Doubles centre, Doubles input) const {
    if (axis_.filter == Filter::box) {
      // In Pillow's order of operations, whose rounding decides the pixels on the box's edge.
      const Doubles offset = (input - centre + 0.5) * shrink_;
      return offset > -0.5 ? (offset <= 0.5 ? all(1) : all(0)) : all(0);
    }
    const Doubles offset = input + 0.5 - centre, x = max(offset, -offset) * shrink_;
    if (axis_.filter == Filter::bilinear) return max(1 - x, all(0));
    if (axis_.filter == Filter::lanczos) return lanczos(x);
    if (axis_.filter == Filter::area) {  // The length that the input shares with the output.
      return min(max(support_ - x * stretch_, all(0)), all(std::min(scale_, 1.0)));
    }
    const double a = axis_.antialias ? -0.5 : -0.75;
    const Doubles near = ((a + 2) * x - (a + 3)) * x * x + 1, far = (((x - 5) * x + 8) * x - 4) * a;
    return x < 1 ? near : x < 2 ? far : all(0);
  }

 private:
  Axis axis_;
  double scale_, stretch_, shrink_, support_;
};

// Pillow finds nearest pixels by repeated addition, whose rounding decides the exact ties.
std::vector<int> nearest_inputs(const Axis& axis, Span wanted) {
  const double step = double(axis.in_size) / axis.out_size;
  std::vector<int> inputs;
  double position = step / 2;
  for (int output = 0; output < wanted.end; ++output, position += step) {
    if (output >= wanted.start) inputs.push_back(std::min(int(position), axis.in_size - 1));
  }
  return inputs;
}

}  // namespace

Span reach(const Axis& axis, Span wanted) {
  if (axis.filter == Filter::nearest) {
    const std::vector<int> inputs = nearest_inputs(axis, wanted);
    return {inputs.front(), inputs.back() + 1};
  }
  const Kernel kernel(axis);
  return {int(kernel.inputs(all(wanted.start)).inside_start[0]),
          int(kernel.inputs(all(wanted.end - 1)).inside_end[0])};
}

Taps::Taps(const Axis& axis, Span wanted) : size_(wanted.end - wanted.start) {
  weigh(axis, wanted);
  const auto one = float(1 << fraction_bits);
  const auto rounded = [&](const float* weights) {
    const f32x8 scaled = load<f32x8>(weights) * one;
    const auto half = (f32x8)(((u32x8)scaled & 0x80000000) | (u32x8)splat<f32x8>(0.5f));
    return (u32x8) __builtin_convertvector(scaled + half, i32x8);
  };
  fixed_.resize(weights_.size() / 2);
  for (size_t i = 0; i < fixed_.size(); i += 8) {
    store(&fixed_[i], (rounded(&weights_[2 * i]) & 0xFFFF) | rounded(&weights_[2 * i + 8]) << 16);
  }
}

void Taps::weigh(const Axis& axis, Span wanted) {
  const Span read = reach(axis, wanted);
  const int outputs = 8 * groups();
  if (axis.filter == Filter::nearest) {
    first = nearest_inputs(axis, wanted);
    for (int& input : first) input -= read.start;
    first.resize(outputs, first.back());
    weights_.resize(2 * size_t(outputs));
    for (int i = 0; i < outputs; ++i) weights_[place(i, 2)] = 1;
    return;
  }

  const Kernel kernel(axis);
  // No weight reaches 4 / stretch. This must not depend on `wanted`, or windows would round apart.
  fraction_bits += std::clamp(std::ilogb(kernel.stretch() / 2), 0, 8);
  Doubles lanes, most = all(1);
  for (int lane = 0; lane < kLanes; ++lane) lanes[lane] = wanted.start + lane;
  const auto inputs_of = [&](int i) {
    return kernel.inputs(min(lanes + double(i), all(wanted.end - 1)));
  };
  for (int i = 0; i < outputs; i += kLanes) {
    const Kernel::Inputs in = inputs_of(i);
    most = max(most, in.inside_end - in.inside_start);
  }
  for (int lane = 0; lane < kLanes; ++lane) count = std::max(count, int(most[lane]));

  const int taps = count, room = 2 * pairs();
  first.resize(outputs);
  weights_.resize(size_t(outputs) * room);
  for (int i = 0; i < outputs; i += kLanes) {
    const Kernel::Inputs in = inputs_of(i);
    const Doubles start = min(in.inside_start, all(read.end - taps));
    store(&first[i], __builtin_convertvector(start, Ints) - read.start);
    float* const own = &weights_[place(i, room)];
    Doubles total{};
    const auto weight = [&](Doubles input) __attribute__((always_inline)) {
      const Doubles value = input < in.end ? kernel.weight(in.centre, input) : all(0);
      total += value;
      return __builtin_convertvector(value, Floats);
    };
    Doubles input = in.start;
    if (in.start[0] >= 0 && in.start[kLanes - 1] + taps <= read.end &&
        in.end[kLanes - 1] <= axis.in_size) {
      for (int tap = 0; tap < taps; ++tap, input += 1)
        store(own + 8 * size_t(tap), weight(input) + 0.0f);
    } else {
      // At an edge, each output's weights go to taps of its own.
      for (int left = kernel.widest(); left > 0; --left, input += 1) {
        const Floats values = weight(input);
        const Doubles tap = min(max(input, in.inside_start), in.inside_end - 1) - start;
        for (int lane = 0; lane < kLanes; ++lane) own[8 * size_t(tap[lane]) + lane] += values[lane];
      }
    }
    const Doubles divisor = total != 0 ? total : all(INFINITY);
    const auto share = __builtin_convertvector(1 / divisor, Floats);
    for (size_t at = 0; at < 8 * size_t(taps); at += 8)
      store(own + at, load<Floats>(own + at) * share);
  }
}

}  // namespace feedline
