#include "kernels/instances.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <stdexcept>

namespace feedline {
namespace {

enum Form { kPolygon, kFractions, kColumnRuns, kRowRuns };
constexpr int kContinues = 4, kHeaderWords = 4;
// Polygons lie on a grid that is this many times as fine as the pixels.
constexpr int kFine = 5;
constexpr int kLargestFine = 1 << 28;
constexpr float kLargestFraction = 100;

struct Part {
  Form form;
  bool continues;
  int height, width;
  std::span<const int32_t> values;
};

void require(bool holds, const char* cause) {
  if (!holds) throw std::invalid_argument(cause);
}

void check(const Part& part) {
  const int64_t pixels = int64_t(part.height) * part.width;
  require(std::min(part.height, part.width) >= 0 && pixels <= INT32_MAX &&
              (pixels > 0 || part.height == part.width),
          "the size is not that of an image");
  if (part.form == kPolygon || part.form == kFractions) {
    const auto is_near = [&](int32_t word) {
      return part.form == kPolygon ? word >= -kLargestFine && word <= kLargestFine
                                   : std::abs(std::bit_cast<float>(word)) <= kLargestFraction;
    };
    require(std::ranges::all_of(part.values, is_near),
            "a polygon has a point that is no number, or lies far outside the image");
    return;
  }
  int64_t total = 0;
  for (const int32_t run : part.values) {
    require(run >= 0, "a run has a negative length");
    total += run;
  }
  require(total == pixels && pixels > 0, "the runs do not add up to the height times the width");
}

// Takes the first part off `words`.
Part next_part(std::span<const int32_t>& words) {
  require(words.size() >= kHeaderWords && words[0] >= 0 && words[0] < 2 * kContinues &&
              size_t(words[3]) <= words.size() - kHeaderWords,
          "they are neither polygons nor runs");
  const Part part{Form(words[0] % kContinues), words[0] >= kContinues, words[1], words[2],
                  words.subspan(kHeaderWords, words[3])};
  words = words.subspan(kHeaderWords + part.values.size());
  return part;
}

// The places at which a shape starts or ends, going down each column.
class Edges {
 public:
  Edges(int height, int width) : height_(height), width_(width) {}

  // `y` may be the height.
  void mark(int y, int x) {
    if (marks_.empty()) marks_.resize((height_ + size_t(1)) * width_);
    marks_[size_t(y) * width_ + x] ^= 0xff;
    top_ = std::min(top_, y), bottom_ = std::max(bottom_, y);
    left_ = std::min(left_, x), right_ = std::max(right_, x + 1);
  }

  // Sets `bit` inside the shape, and starts on the next. Only the shape's window is touched.
  void fill(uint8_t* plane, uint8_t bit) {
    const int left = left_, right = right_;
    for (int y = top_; y < bottom_; ++y) {
      uint8_t* __restrict inside = &marks_[size_t(y) * width_];
      uint8_t* __restrict below = inside + width_;
      uint8_t* __restrict to = plane + size_t(y) * width_;
      for (int x = left; x < right; ++x) {
        to[x] |= inside[x] & bit;
        below[x] ^= inside[x];
        inside[x] = 0;
      }
    }
    // Each column has an even number of marks, so the last row is clear again too.
    top_ = left_ = INT32_MAX, bottom_ = right_ = 0;
  }

 private:
  const int height_, width_;
  std::vector<uint8_t> marks_;
  int top_ = INT32_MAX, bottom_ = 0, left_ = INT32_MAX, right_ = 0;
};

struct Point {
  int x, y;
};

// pycocotools walks an edge in unit steps along its longer axis, and marks a column where a step
// crosses its middle. Finding those steps directly keeps the work within the image's width.
void mark_edge(Point from, Point to, int height, int width, Edges& edges) {
  if (from.x == to.x) return;
  const bool steep = std::abs(to.x - from.x) < std::abs(to.y - from.y);
  if (steep ? from.y > to.y : from.x > to.x) std::swap(from, to);
  const int steps = steep ? to.y - from.y : to.x - from.x;
  const double slope = double(steep ? to.x - from.x : to.y - from.y) / steps;
  const auto across = [&](int step) { return int((steep ? from.x : from.y) + slope * step + 0.5); };

  const auto [low, high] = std::minmax(from.x, to.x);
  for (int column = std::max(low, 0) / kFine; column < width; ++column) {
    const int middle = kFine * column + kFine / 2;  // The step goes between this and the next.
    if (middle >= high) break;
    if (middle < low) continue;
    int y;
    if (steep) {
      int before = 0, after = steps;
      while (after - before > 1) {
        const int step = before + (after - before) / 2;
        ((across(step) > middle) == (from.x > middle) ? before : after) = step;
      }
      y = from.y + before;
    } else {
      y = std::min(across(middle - from.x), across(middle + 1 - from.x));
    }
    edges.mark(std::clamp((y + kFine / 2) / kFine, 0, height), column);
  }
}

void mark_polygon(const Part& part, int height, int width, Edges& edges) {
  const auto fine = [&](int32_t word, int side) {
    if (part.form == kPolygon) return word;
    const double place = kFine * (double(std::bit_cast<float>(word)) * side) + 0.5;
    return int(std::clamp<double>(place, -kLargestFine, kLargestFine));
  };
  const size_t count = part.values.size() / 2;
  const auto point = [&](size_t i) {
    return Point{fine(part.values[2 * i], width), fine(part.values[2 * i + 1], height)};
  };
  for (size_t i = 0; i < count; ++i) {
    mark_edge(point(i), point((i + 1) % count), height, width, edges);
  }
}

// Calls `f` with the first pixel and the end of each run of ones.
template <class F>
void for_each_run(const Part& part, F f) {
  int start = 0;
  for (size_t i = 0; i < part.values.size(); start += part.values[i++]) {
    if (i % 2 && part.values[i]) f(start, start + part.values[i]);
  }
}

}  // namespace

InstanceLayout instance_layout(std::span<const int32_t> words) {
  InstanceLayout layout;
  for (const size_t size = words.size(); !words.empty();) {
    const size_t start = size - words.size();
    const Part part = next_part(words);
    check(part);
    require(start > 0 || !part.continues, "they are neither polygons nor runs");
    if (!part.continues) layout.starts.push_back(start);
    if (!part.height) continue;
    require(!layout.height || (layout.height == part.height && layout.width == part.width),
            "they state different sizes for one image");
    layout.height = part.height, layout.width = part.width;
  }
  return layout;
}

std::vector<int32_t> runs_of_text(std::string_view text) {
  constexpr int kBits = 5, kMore = 32, kSign = 16, kLongest = 7 * kBits;
  std::vector<int32_t> runs;
  int64_t value = 0;
  int shift = 0;
  for (const char letter : text) {
    const int group = letter - '0';
    require(group >= 0 && group < 2 * kMore && shift < kLongest,
            "the string of counts is not in COCO's form");
    value |= int64_t(group % kMore) << shift;
    shift += kBits;
    if (group & kMore) continue;
    if (group & kSign) value -= int64_t(1) << shift;
    if (runs.size() > 2) value += runs[runs.size() - 2];
    require(value >= 0 && value <= INT32_MAX, "a run has a negative or a huge length");
    runs.push_back(int32_t(value));
    value = shift = 0;
  }
  require(shift == 0, "the string of counts is cut short");
  return runs;
}

void draw_instances(std::span<const int32_t> words, std::span<uint8_t> planes, int height,
                    int width) {
  const InstanceLayout layout = instance_layout(words);
  const size_t plane_size = size_t(height) * width;
  require(std::min(height, width) > 0 &&
              (layout.starts.size() + 7) / 8 * plane_size <= planes.size() &&
              (!layout.height || (layout.height == height && layout.width == width)),
          "the planes do not fit the objects");
  Edges edges(height, width);
  for (size_t objects = 0; !words.empty();) {
    const Part part = next_part(words);
    objects += !part.continues;
    uint8_t* const plane = planes.data() + (objects - 1) / 8 * plane_size;
    const uint8_t bit = 1 << (objects - 1) % 8;
    if (part.form == kRowRuns) {
      for_each_run(part, [=](int start, int end) {
        for (int i = start; i < end; ++i) plane[i] |= bit;
      });
    } else if (part.form == kColumnRuns) {
      for_each_run(part, [&](int start, int end) {
        for (int x = start / height; x <= (end - 1) / height; ++x) {
          edges.mark(std::max(start - x * height, 0), x);
          edges.mark(std::min(end - x * height, height), x);
        }
      });
    } else {
      mark_polygon(part, height, width, edges);
    }
    edges.fill(plane, bit);
  }
}

void unpack_instances(std::span<uint8_t> masks, size_t plane_size) {
  // In pieces that stay in the nearest cache while their eight planes are written.
  constexpr size_t kPiece = 8192;
  uint8_t bits[kPiece];
  const size_t count = plane_size ? masks.size() / plane_size : 0;
  for (size_t first = 0; first < count; first += 8) {
    for (size_t start = 0; start < plane_size; start += kPiece) {
      const size_t length = std::min(kPiece, plane_size - start);
      std::copy_n(&masks[first * plane_size + start], length, bits);
      for (size_t object = first; object < std::min(first + 8, count); ++object) {
        uint8_t* const to = &masks[object * plane_size + start];
        const uint8_t bit = 1 << object % 8;
        for (size_t i = 0; i < length; ++i) to[i] = (bits[i] & bit) != 0;
      }
    }
  }
}

}  // namespace feedline
