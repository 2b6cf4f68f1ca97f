// Decodes windows of JPEGs, to the bit as libjpeg-turbo does by default.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "geometry.h"

namespace feedline::jpeg {

struct Info {
  int height, width, channels;
  int orientation;  // The EXIF tag, 1 to 8; 1 when there is none.
};

// Reads the headers only. Empty for anything that Decoder does not take.
std::optional<Info> probe(std::span<const uint8_t> file);

// Changes with the layout or meaning of a seek index's bytes.
inline constexpr int kSeekIndexVersion = 1;

inline constexpr int kMostHalvings = 3;

struct Job {
  std::span<const uint8_t> file;
  Rect window;                               // Not empty, and inside the image.
  std::span<const uint8_t> seek_index = {};  // Ignored unless it suits the file.
  int halvings = 0;  // Of the image's size, which rounds up. The window is of the reduced image.
};

// A decoded window: one grey plane, or red, green and blue. The receiver may overwrite the pixels,
// and may read simd::kSlack bytes past either end of any row.
struct Planes {
  uint8_t* data;  // The window's top left pixel in the first plane.
  ptrdiff_t row_stride, plane_stride;
  int channels;
};

// Takes `height` rows of a window, from its row `top` on. They last until it returns.
using StripReceiver = std::function<void(const Planes& rows, int top, int height)>;

// Holds the working memory of one thread.
class Decoder {
 public:
  Decoder();
  ~Decoder();

  // The pixels last until the next call. Empty when the file held something unexpected.
  std::optional<Planes> decode(const Job& job);

  // Hands the window over a few rows at a time, so that a large one never leaves the cache. Rows
  // may come twice, and then the later ones count. False when the file held something unexpected.
  bool decode_in_strips(const Job& job, const StripReceiver& receiver);

  // Gives back what an unusually large image took.
  void trim();

  // A seek index of at most `limit` bytes. Empty if none fits, or if the file is progressive or
  // any of it is unsound.
  std::vector<uint8_t> index(std::span<const uint8_t> file, size_t limit);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace feedline::jpeg
