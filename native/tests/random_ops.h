// Seeded arguments for ops, and images to run them on. They are the same with every compiler.
#pragma once

#include <random>

#include "op.h"

namespace feedline::tests {

inline std::mt19937 generator(1);

inline int between(int low, int high) { return low + int(generator() % (high - low + 1)); }
inline int side() { return between(0, 5) ? between(1, 70) : between(71, 400); }

inline Column box_taps() {
  const int radius = between(0, 30);
  return {std::vector<double>(radius + 1, 1.0 / (2 * radius + 1)), radius + 1};
}

inline Column random_matrix() {
  const double reach = between(0, 9) ? 0.02 : 1e12;
  Column matrix{{}, 6};
  for (int i = 0; i < 6; ++i)
    matrix.values.push_back(between(-99, 99) * reach * (i % 3 / 2 * 9 + 1));
  return matrix;
}

inline Column fractions(int count, double reach) {
  Column column{{}, count};
  for (int i = 0; i < count; ++i) column.values.push_back(between(-999, 999) * reach / 999);
  return column;
}

// The arguments of every op at once.
inline Args random_args(Shape in) {
  const auto one = [](double value) { return Column{{value}}; };
  const char* filters[] = {"nearest", "bilinear", "bicubic", "lanczos", "box"};
  const char* borders[] = {"constant", "edge", "reflect", "symmetric"};
  Args args;
  args.columns = {{"top", one(between(-3, in.height / 2))},
                  {"left", one(between(-3, in.width / 2))},
                  {"height", one(between(0, 1) ? side() : in.height / 2 + 1)},
                  {"width", one(between(0, 1) ? side() : in.width / 2 + 1)},
                  {"antialias", one(between(0, 3))},
                  {"count", one(between(0, 7) ? between(0, 1) * 2 + 1 : 4)},
                  {"opaque", one(255)},
                  {"uniform", one(between(0, 1))},
                  {"fill", one(7)},
                  {"centre", one(3)},
                  {"gain", one(between(1, 99) / 49.0)},
                  {"bias", one(0.3)},
                  {"range", {{0, 255}, 2}},
                  {"base", one(between(0, 4))},
                  {"factor", one(between(0, 20) / 10.0)},
                  {"constant", one(0)},
                  {"shift", one(between(-5, 5) / 10.0)},
                  {"threshold", one(99)},
                  {"amount", one(50)},
                  {"below", one(128)},
                  {"bits", one(between(0, 8))},
                  {"noise", one(between(0, 1))},
                  {"down", box_taps()},
                  {"across", box_taps()},
                  {"matrix", random_matrix()},
                  {"tilt", fractions(2, between(0, 2) * 0.01)},
                  {"order", {{2, 0, 1}, 3}},
                  {"saturation", one(between(0, 20) / 10.0)},
                  {"value", one(between(0, 20) / 10.0)},
                  {"across_first", one(between(0, 1))},
                  {"black", one(0)},
                  {"legacy", one(between(0, 1))},
                  {"truncate", one(between(0, 1))},
                  {"nearest", one(between(0, 1))},
                  {"points", fractions(8, 1)},
                  {"weights", fractions(14, 5)}};
  args.texts = {{"filter", filters[between(0, 4)]},
                {"border", borders[between(0, 3)]},
                {"dtype", between(0, 1) ? "float16" : "bfloat16"}};
  return args;
}

struct Pixels {
  Pixels(Shape shape, Dtype dtype, bool planar)
      : bytes(size_t(shape.height) * shape.width * shape.channels * size_of(dtype)) {
    const ptrdiff_t size = size_of(dtype), pixel = planar ? size : size * shape.channels;
    array = {bytes.data(),   dtype,
             shape.height,   shape.width,
             shape.channels, pixel * shape.width,
             pixel,          planar ? size * shape.height * shape.width : size};
  }

  std::vector<uint8_t> bytes;
  Array array;
};

}  // namespace feedline::tests
