// The horizontal resize picks one of several kernels by how far apart its outputs' taps lie.
// Every width up to a reduction of 20 passes each of those limits, and must give the plain sums.
#include "kernels/resize.h"

#include "tests/check.h"
#include "tests/random_ops.h"

using namespace feedline;
using namespace feedline::tests;

namespace {

int plain_sum(const uint8_t* row, const Taps& taps, int output) {
  int sum = 1 << (taps.fraction_bits - 1);
  for (int tap = 0; tap < taps.count; ++tap) {
    const auto weight = int16_t(taps.fixed(output)[tap / 2 * 8] >> tap % 2 * 16);
    sum += weight * row[taps.first[output] + tap];
  }
  return std::clamp(sum >> taps.fraction_bits, 0, 255);
}

void check(const Axis& axis) {
  const Span wanted{between(0, 3), axis.out_size - between(0, 3)}, read = reach(axis, wanted);
  const Taps taps(axis, wanted);
  Scratch scratch;  // A new one is small, so the sanitizer sees reads well past the slack.
  const Image in = scratch.image({between(1, 5), read.end - read.start, 1});
  for (ptrdiff_t i = 0; i < in.plane_stride; ++i) {
    in.data[i] = uint8_t(between(0, 2) ? generator() : 255);
  }
  const Image out = resize_across(in, taps, scratch);
  for (int y = 0; y < in.shape.height; ++y) {
    for (int x = 0; x < taps.size(); ++x)
      CHECK(out.row(0, y)[x] == plain_sum(in.row(0, y), taps, x));
  }
}

}  // namespace

int main() {
  for (const char* name : {"nearest", "bilinear", "bicubic", "lanczos", "box", "area"}) {
    for (const bool antialias : {false, true}) {
      for (int width = 1; width <= 20 * 70; ++width) {
        check({width, between(62, 70), filter_named(name), antialias});
      }
    }
  }
}
