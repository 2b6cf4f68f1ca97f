// Any bytes as COCO's string of counts, and as the words of instance masks. What is accepted is
// drawn within its planes, and an object looks the same whatever was drawn before it.
#include "kernels/instances.h"

#include <cstring>
#include <stdexcept>

#include "fuzz/input.h"
#include "tests/check.h"

namespace {

using namespace feedline;

// Random bytes are hardly ever a header, so this makes polygons and runs of them.
std::vector<int32_t> shapes_of(std::span<const int32_t> numbers, int height, int width,
                               tests::Input& input) {
  std::vector<int32_t> words;
  while (!numbers.empty()) {
    const int form = input.byte() % (words.empty() ? 4 : 8), shift = input.byte() % 32;
    const size_t count = std::min<size_t>(numbers.size(), 6 + input.byte());
    const bool runs = form % 4 >= 2;
    words.insert(words.end(), {form, height, width, int(count) + runs});
    int left = height * width;
    for (const int32_t number : numbers.first(count)) {
      words.push_back(runs ? int(uint32_t(number) % (left + 1)) : number >> shift);
      if (runs) left -= words.back();
    }
    if (runs) words.push_back(left);
    numbers = numbers.subspan(count);
  }
  return words;
}

void draw(std::span<const int32_t> words, int height, int width) {
  InstanceLayout layout;
  try {
    layout = instance_layout(words);
  } catch (const std::invalid_argument&) {
    return;
  }
  if (layout.height) height = layout.height, width = layout.width;
  const size_t size = size_t(height) * width, count = layout.starts.size();
  if (!count || size * count > 1 << 20) return;

  std::vector<uint8_t> planes((count + 7) / 8 * size), masks(count * size), last(size);
  draw_instances(words, planes, height, width);
  for (size_t i = 0; i < count; i += 8) std::memcpy(&masks[i * size], &planes[i / 8 * size], size);
  unpack_instances(masks, size);
  draw_instances(words.subspan(layout.starts.back()), last, height, width);
  CHECK(std::equal(last.begin(), last.end(), masks.end() - size));
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  tests::Input input(data, size);
  try {
    const auto text = reinterpret_cast<const char*>(input.file.data());
    for (const int32_t run : runs_of_text({text, input.file.size()})) CHECK(run >= 0);
  } catch (const std::invalid_argument&) {
  }

  std::vector<int32_t> words(input.file.size() / 4);
  if (!words.empty()) std::memcpy(words.data(), input.file.data(), 4 * words.size());
  const int height = 1 + input.below(70), width = 1 + input.below(70);
  draw(words, height, width);
  draw(shapes_of(words, height, width, input), height, width);
  return 0;
}
