// Which input pixels each output pixel of a resize reads along one axis, and with what weight.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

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
struct Taps {
  static constexpr int kUsualBits = 14;  // Of the fraction, for reductions under 4.

  Taps(const Axis& axis, Span wanted);

  int count;
  std::vector<int> first;      // For each wanted output, counted from the start of reach().
  std::vector<float> weights;  // `count` for each wanted output.
  int fraction_bits;           // As many as keep every weight inside 16 bits.

  int size() const { return int(first.size()); }
  int pairs() const { return (count + 1) / 2; }

  // An output's weights in fixed point, in whole pairs.
  const int16_t* fixed(int output) const { return &fixed_[size_t(output) * 2 * pairs()]; }

 private:
  void weigh(const Axis& axis, Span wanted);

  std::vector<int16_t> fixed_;
};

}  // namespace feedline
