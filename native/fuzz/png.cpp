// Any bytes as a PNG whose rows are not deflated. The values are those of the standard's own
// definition, and a window is that part of the whole image.
#include <array>
#include <cstdlib>
#include <cstring>

#include "fuzz/input.h"
#include "png/decoder.h"
#include "records/crc32.h"
#include "tests/check.h"

using namespace feedline;

namespace {

std::vector<uint8_t> inflated;

// Repeats the stream, so that a short input fills an image.
bool repeat(png::Bytes stream, std::span<uint8_t> out) {
  for (size_t i = 0; i < out.size(); ++i) out[i] = stream[i % stream.size()];
  inflated.assign(out.begin(), out.end());
  return true;
}

// Changed bytes would otherwise never get past them.
void mend_checksums(std::vector<uint8_t>& file, png::Bytes chunks) {
  while (const std::optional<png::Chunk> chunk = png::next_chunk(chunks)) {
    const uint32_t checksum = __builtin_bswap32(records::crc32(chunk->checked));
    std::memcpy(&file[chunks.data() - file.data() - 4], &checksum, 4);
  }
}

int predicted(int filter, int left, int above, int corner) {
  const auto nearer = [estimate = left + above - corner](int a, int b) {
    return std::abs(estimate - a) < std::abs(estimate - b);
  };
  const int paeth = std::min({left, above, corner}, nearer);
  return std::array{0, left, above, (left + above) / 2, paeth}[filter];
}

void check_filters(const png::Header& header, const Array& values) {
  for (int y = 0; y < header.height; ++y) {
    const uint8_t* const row = &inflated[y * (1 + header.bytes_of(header.width))];
    for (int i = 0; i < header.width * values.channels; ++i) {
      const auto at = [&](int up, int back) {
        const int x = i / values.channels - back;
        return y < up || x < 0 ? 0 : *values.at(y - up, x, i % values.channels);
      };
      CHECK(at(0, 0) == uint8_t(row[1 + i] + predicted(row[0], at(0, 1), at(1, 0), at(1, 1))));
    }
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  png::use_inflater(repeat);
  tests::Input input(data, size);
  const std::optional<png::Header> header = png::parse_header(input.file);
  if (!header || size_t(header->height) * header->width > 1 << 14) return 0;
  mend_checksums(input.file, header->chunks);
  const Rect whole{0, 0, header->height, header->width};
  png::Decoder decoder, other;
  const std::optional<Array> values = decoder.stored(*header, whole);
  if (values && header->depth >= 8) check_filters(*header, *values);

  const Rect window = input.window_in(header->height, header->width);
  const auto all = decoder.shown(*header, whole), part = other.shown(*header, window);
  CHECK(part || !all);
  for (int y = window.top; all && y < window.bottom(); ++y) {
    CHECK(std::equal(part->at(y, window.left, 0), part->at(y, window.right(), 0),
                     all->at(y, window.left, 0)));
  }
  return 0;
}
