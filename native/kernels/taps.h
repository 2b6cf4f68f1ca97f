// Which input pixels each output pixel of a resize reads along one axis, and with what weight.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

namespace feedline {

enum class Filter : uint8_t { nearest, bilinear, bicubic, area };

inline Filter filter_named(std::string_view name) {
  return name == "nearest"    ? Filter::nearest
         : name == "bilinear" ? Filter::bilinear
         : name == "bicubic"  ? Filter::bicubic
                              : Filter::area;
}

struct Axis {
  int in_size, out_size;
  Filter filter;
  bool antialias;
};

struct Span {
  int start, end;
};

// The input pixels that the outputs in `wanted` read.
Span reach(const Axis& axis, Span wanted);

// Every output reads `count` consecutive inputs, all inside reach(); spare ones weigh nothing.
struct Taps {
  Taps(const Axis& axis, Span wanted);

  int count;
  std::vector<int> first;      // For each wanted output, counted from the start of reach().
  std::vector<float> weights;  // `count` for each wanted output.
  int fraction_bits;           // As many as keep every weight inside 16 bits.

  int size() const { return int(first.size()); }

  // A weight in fixed point, and zero past the last tap.
  int16_t fixed(int output, int tap) const {
    if (tap >= count) return 0;
    const float scaled = weights[size_t(output) * count + tap] * float(1 << fraction_bits);
    return int16_t(scaled + (scaled < 0 ? -0.5f : 0.5f));
  }
};

}  // namespace feedline
