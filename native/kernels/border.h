// What lies outside an image.
#pragma once

#include <algorithm>
#include <string>

namespace feedline {

enum class Border { constant, edge, reflect, symmetric };

inline Border border_named(const std::string& name) {
  return name == "constant"  ? Border::constant
         : name == "edge"    ? Border::edge
         : name == "reflect" ? Border::reflect
                             : Border::symmetric;
}

// The pixel that a position outside 0..size copies.
inline int fold(int position, int size, Border border) {
  if (position >= 0 && position < size) return position;
  if (border == Border::edge || size == 1) return std::clamp(position, 0, size - 1);
  const int period = border == Border::reflect ? 2 * size - 2 : 2 * size;
  const int phase = (position % period + period) % period;
  return phase < size ? phase : period - phase - (border == Border::symmetric);
}

}  // namespace feedline
