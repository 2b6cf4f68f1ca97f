// Any bytes as a WebP. What libwebp is given lies inside the file and the buffer, and covers the
// window.
#include "fuzz/input.h"
#include "tests/check.h"
#include "webp/decoder.h"

using namespace feedline;

namespace {

// Fills the part with the sum of the data, so that the sanitizer sees both being used.
bool fill(webp::Bytes pixels, Rect part, std::span<uint8_t> out, int row_stride) {
  CHECK(part.top % 2 == 0 && part.left % 2 == 0 && !part.empty());
  uint8_t sum = 0;
  for (const uint8_t byte : pixels) sum += byte;
  for (int y = 0; y < part.height; ++y) {
    std::ranges::fill(out.subspan(size_t(y) * row_stride, 4 * part.width), sum | 1);
  }
  return true;
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  webp::use_library(fill);
  tests::Input input(data, size);
  const std::optional<webp::Header> header = webp::parse_header(input.file);
  if (!header) return 0;
  CHECK(header->orientation >= 1 && header->orientation <= 8);
  if (header->height * header->width > 1 << 16) return 0;
  const Rect window = input.window_in(header->height, header->width);
  webp::Decoder decoder;
  const Array image = *decoder.decode(*header, window);
  CHECK(*image.at(window.top, window.left, 0) == *image.at(window.bottom() - 1, window.right() - 1, 3));
  return 0;
}
