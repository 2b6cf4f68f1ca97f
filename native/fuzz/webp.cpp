// Any bytes as a WebP. A window of a lossy file is that part of the whole image. What libwebp is
// given of the other files lies inside the file and the buffer.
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
    std::ranges::fill(out.subspan(size_t(y) * row_stride, 4 * part.width), sum);
  }
  return true;
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static webp::Decoder decoder, other;  // What one file leaves must not reach the next.
  webp::use_library(fill);
  tests::Input input(data, size);
  const std::optional<webp::Header> header = webp::parse_header(input.file);
  if (!header) return 0;
  CHECK(header->orientation >= 1 && header->orientation <= 8);
  if (header->height * header->width > 1 << 14) return 0;
  const Rect window = input.window_in(header->height, header->width);
  if (header->frame.empty()) {
    CHECK(decoder.by_library(*header, window));
    return 0;
  }
  Scratch scratch;
  const auto all = decoder.lossy(*header, {0, 0, header->height, header->width}, scratch);
  const auto part = other.lossy(*header, window, scratch);
  CHECK(part || !all);
  for (int channel = 0; all && channel < 3; ++channel) {
    for (int y = window.top; y < window.bottom(); ++y) {
      CHECK(!std::memcmp(part->row(channel, y), all->row(channel, y) + window.left, window.width));
    }
  }
  return 0;
}
