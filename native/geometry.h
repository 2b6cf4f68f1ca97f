#pragma once

#include <algorithm>

namespace feedline {

struct Rect {
  int top = 0, left = 0, height = 0, width = 0;

  int bottom() const { return top + height; }
  int right() const { return left + width; }
  bool empty() const { return height <= 0 || width <= 0; }
  Rect moved(int down, int across) const { return {top + down, left + across, height, width}; }
  bool operator==(const Rect&) const = default;
};

inline Rect intersection(Rect a, Rect b) {
  const int top = std::max(a.top, b.top), left = std::max(a.left, b.left);
  return {top, left, std::min(a.bottom(), b.bottom()) - top, std::min(a.right(), b.right()) - left};
}

// The smallest rectangle that holds both.
inline Rect hull(Rect a, Rect b) {
  if (a.empty()) return b;
  if (b.empty()) return a;
  const int top = std::min(a.top, b.top), left = std::min(a.left, b.left);
  return {top, left, std::max(a.bottom(), b.bottom()) - top, std::max(a.right(), b.right()) - left};
}

}  // namespace feedline
