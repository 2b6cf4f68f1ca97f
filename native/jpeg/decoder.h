// Decodes windows of baseline JPEGs, to the bit as libjpeg-turbo does by default.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>

#include "geometry.h"

namespace feedline::jpeg {

struct Info {
  int height, width, channels;
  int orientation;  // The EXIF tag, 1 to 8; 1 when there is none.
};

// Reads the headers only. Empty for anything that Decoder does not take.
std::optional<Info> probe(std::span<const uint8_t> file);

struct Job {
  std::span<const uint8_t> file;
  Rect window;  // Not empty, and inside the image.
};

// A decoded window: one grey plane, or red, green and blue. The receiver may overwrite the pixels,
// and may read simd::kSlack bytes past either end of any row.
struct Planes {
  uint8_t* data;  // The window's top left pixel in the first plane.
  ptrdiff_t row_stride, plane_stride;
  int channels;
};

// Holds the working memory of one thread.
class Decoder {
 public:
  Decoder();
  ~Decoder();

  // Calls `done` once for each job, in any order, with pixels that last until it returns, or with
  // null when the file held something unexpected.
  void decode(std::span<const Job> jobs, const std::function<void(size_t, const Planes*)>& done);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace feedline::jpeg
