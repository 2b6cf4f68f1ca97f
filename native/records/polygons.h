// The polygons in COCO's json, which are most of its text. As Python floats they take seconds.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace feedline::records {

struct Polygons {
  std::vector<int64_t> counts;   // How many polygons each object has, or -1: see `add`.
  std::vector<int64_t> lengths;  // How many numbers each polygon has.
  std::vector<double> numbers;   // Each rounded as strtod rounds it.

  // One object's list of lists of numbers. Any other text, such as an RLE, gets the count -1.
  void add(std::string_view text);
};

}  // namespace feedline::records
