#include "kernels/taps.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace feedline {
namespace {

// How far a filter reaches on each side, before it is widened.
double radius(Filter filter) {
  return filter == Filter::lanczos   ? 3
         : filter == Filter::bicubic ? 2
         : filter == Filter::box     ? 0.5
                                     : 1;
}

// sinc(x) sinc(x / 3), both from one series by sin 3t = 3 sin t - 4 sin^3 t. Calls of std::sin
// would cost as much as the resize, and their last bit differs among systems.
double lanczos(double x) {
  const double angle = x * (std::numbers::pi / 3), square = angle * angle;
  double sinc = 1;
#pragma GCC unroll 9
  for (int n = 18; n > 0; n -= 2) sinc = 1 - sinc * (square * (1.0 / (n * (n + 1))));
  return x < 3 ? sinc * sinc * (1 - 4.0 / 3 * sinc * sinc * square) : 0;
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

  Span unclipped(int output) const {
    const double centre = centre_of(output);
    return {int(std::floor(centre - support_ + 0.5)), int(std::floor(centre + support_ + 0.5))};
  }

  Span inputs(int output) const {
    const Span span = unclipped(output);
    return {std::max(span.start, 0), std::min(span.end, axis_.in_size)};
  }

  double weight(int output, int input) const {
    if (axis_.filter == Filter::box) {
      // In Pillow's order of operations, whose rounding decides the pixels on the box's edge.
      const double offset = (input - centre_of(output) + 0.5) * shrink_;
      return offset > -0.5 && offset <= 0.5;
    }
    const double x = std::abs(input + 0.5 - centre_of(output)) * shrink_;
    if (axis_.filter == Filter::lanczos) return lanczos(x);
    // The length that the input pixel shares with the output pixel.
    if (axis_.filter == Filter::area)
      return std::clamp(support_ - x * stretch_, 0.0, std::min(scale_, 1.0));
    if (axis_.filter == Filter::bilinear) return std::max(1 - x, 0.0);
    const double a = axis_.antialias ? -0.5 : -0.75;
    if (x < 1) return ((a + 2) * x - (a + 3)) * x * x + 1;
    return x < 2 ? (((x - 5) * x + 8) * x - 4) * a : 0;
  }

 private:
  double centre_of(int output) const { return axis_.before + (output + 0.5) * scale_; }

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
  return {kernel.inputs(wanted.start).start, kernel.inputs(wanted.end - 1).end};
}

Taps::Taps(const Axis& axis, Span wanted) : count(1), fraction_bits(kUsualBits) {
  weigh(axis, wanted);
  const auto one = float(1 << fraction_bits);
  const size_t even = 2 * pairs();
  fixed_.resize(first.size() * even);
  for (size_t i = 0; i < first.size(); ++i) {
    for (int tap = 0; tap < count; ++tap) {
      const float scaled = weights[i * count + tap] * one;
      fixed_[i * even + tap] = int16_t(scaled + std::copysign(0.5f, scaled));
    }
  }
}

void Taps::weigh(const Axis& axis, Span wanted) {
  const Span read = reach(axis, wanted);
  if (axis.filter == Filter::nearest) {
    first = nearest_inputs(axis, wanted);
    for (int& input : first) input -= read.start;
    weights.assign(first.size(), 1);
    return;
  }

  const Kernel kernel(axis);
  // No weight reaches 4 / stretch. This must not depend on `wanted`, or windows would round apart.
  fraction_bits += std::clamp(std::ilogb(kernel.stretch() / 2), 0, 8);
  first.resize(wanted.end - wanted.start);
  std::vector<Span> inputs(first.size());
  for (int i = 0; i < size(); ++i) {
    inputs[i] = kernel.inputs(wanted.start + i);
    count = std::max(count, inputs[i].end - inputs[i].start);
  }
  weights.resize(first.size() * count);
  for (int i = 0; i < size(); ++i) {
    const int output = wanted.start + i;
    const Span inside = inputs[i];
    const Span span = axis.antialias ? inside : kernel.unclipped(output);
    const int start = std::min(inside.start, read.end - count);
    first[i] = start - read.start;
    float* own = &weights[size_t(i) * count];
    double total = 0;
    for (int input = span.start; input < span.end; ++input) {
      const double weight = kernel.weight(output, input);
      own[std::clamp(input, inside.start, inside.end - 1) - start] += float(weight);
      total += weight;
    }
    const auto share = float(total ? 1 / total : 0);
    for (int tap = 0; tap < count; ++tap) own[tap] *= share;
  }
}

}  // namespace feedline
