// Any bytes as the filtered rows of a PNG. The pixels are those of the standard's own definition.
#include <array>
#include <cstdlib>

#include "fuzz/input.h"
#include "kernels/png_rows.h"
#include "tests/check.h"

namespace {

int predicted(int filter, int left, int above, int corner) {
  const auto nearer = [estimate = left + above - corner](int a, int b) {
    return std::abs(estimate - a) < std::abs(estimate - b);
  };
  const int paeth = std::min({left, above, corner}, nearer);
  return std::array{0, left, above, (left + above) / 2, paeth}[filter];
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  feedline::tests::Input input(data, size);
  const int channels = std::array{3, 4, 1}[input.byte() % 3], width = 1 + input.below(40);
  const size_t stride = 1 + width * channels, height = input.file.size() / stride;
  std::vector<uint8_t> rows(input.file.begin(), input.file.begin() + height * stride);
  bool known = true;
  for (size_t y = 0; y < height; ++y) known &= (rows[y * stride] %= 6) < 5;

  const int step = channels == 1 ? 1 : 4;
  std::vector<uint8_t> pixels(height * width * step);
  CHECK(feedline::unfilter_png(rows, width, channels, pixels.data()) == known);
  for (int y = 0; known && y < int(height); ++y) {
    for (int i = 0; i < width * channels; ++i) {
      const auto at = [&](int up, int back) {
        const int row = y - up, column = i / channels - back;
        return row < 0 || column < 0 ? 0 : pixels[(row * width + column) * step + i % channels];
      };
      const int guess = predicted(rows[y * stride], at(0, 1), at(1, 0), at(1, 1));
      CHECK(at(0, 0) == uint8_t(rows[y * stride + 1 + i] + guess));
    }
  }
  return 0;
}
