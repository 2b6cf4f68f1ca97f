// Any bytes as a JPEG, at any scale. If the whole image decodes, each window is that part of it,
// whatever the decoder met before.
#include "fuzz/input.h"
#include "tests/check.h"
#include "tests/decoding.h"

using namespace feedline;
using namespace feedline::tests;

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  Input input(data, size);
  const File& file = input.file;
  const std::optional<jpeg::Info> info = jpeg::probe(file);
  if (!info) return 0;
  CHECK(info->height > 0 && info->width > 0 && (info->channels == 1 || info->channels == 3));
  CHECK(info->orientation >= 1 && info->orientation <= 8);

  jpeg::Decoder decoder;
  // Half of the inputs are decoded at full size.
  const int halvings = std::max(input.byte() % 6 - 2, 0);
  const jpeg::Info scaled = reduced(*info, halvings);
  const auto pixels = [&](Rect window) { return decode(decoder, file, window, {}, halvings); };
  const Rect window = input.window_in(scaled.height, scaled.width);
  const std::optional<Decoded> part = pixels(window), all = pixels(whole(scaled));
  // A failure leaves nothing behind that changes the next result.
  CHECK(all ? part == crop(*all, scaled, window) : part == pixels(window));
  CHECK(decode_in_strips(decoder, {file, window, {}, halvings}) == part);
  return 0;
}
