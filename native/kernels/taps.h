// Which input pixels each output pixel of a resize reads along one axis, and with what weight.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "simd.h"

namespace feedline {

enum class Filter : uint8_t { nearest, bilinear, bicubic, lanczos, box, area };

inline Filter filter_named(std::string_view name) {
  return name == "nearest"    ? Filter::nearest
         : name == "bilinear" ? Filter::bilinear
         : name == "bicubic"  ? Filter::bicubic
         : name == "lanczos"  ? Filter::lanczos
         : name == "box"      ? Filter::box
                              : Filter::area;
}

struct Axis {
  int in_size, out_size;
  Filter filter;
  bool antialias;
  // The shares of the first and the last input pixel that lie outside the picture. Not for nearest.
  double before = 0, after = 0;
};

struct Span {
  int start, end;
};

// The input pixels that the outputs in `wanted` read.
Span reach(const Axis& axis, Span wanted);

// Every output reads `count` consecutive inputs, all inside reach(); spare ones weigh nothing.
// Outputs lie side by side in groups of eight, so that a vector holds one tap of a whole group.
// The last output repeats to fill its group.
class Taps {
 public:
  static constexpr int kUsualBits = 14;  // Of the fraction, for reductions under 4.

  Taps(const Axis& axis, Span wanted);

  int count = 1;
  int fraction_bits = kUsualBits;  // As many as keep every weight inside 16 bits.
  std::vector<int> first;          // For each output, counted from the start of reach().

  int size() const { return size_; }
  int groups() const { return (size_ + 7) / 8; }
  int pairs() const { return (count + 1) / 2; }

  // An output's weights, which lie 8 apart.
  const float* weights(int output) const { return &weights_[place(output, 2 * pairs())]; }

  // The same in fixed point, with two 16-bit weights in each entry.
  const int32_t* fixed(int output) const { return &fixed_[place(output, pairs())]; }

 private:
  static size_t place(size_t output, int each) { return output / 8 * 8 * each + output % 8; }

  void weigh(const Axis& axis, Span wanted);

  int size_;
  std::vector<float> weights_;
  std::vector<int32_t> fixed_;
};

}  // namespace feedline
