// Any bytes as COCO's polygons. What is accepted has the numbers that strtod reads in the text, and
// what is refused leaves nothing behind.
#include "records/polygons.h"

#include <cstdlib>
#include <numeric>
#include <string>

#include "fuzz/input.h"
#include "tests/check.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const feedline::tests::Input input(data, size);
  feedline::records::Polygons found;
  found.add({reinterpret_cast<const char*>(input.file.data()), input.file.size()});
  CHECK(found.counts.size() == 1);
  CHECK(int64_t(found.lengths.size()) == std::max<int64_t>(found.counts[0], 0));
  const int64_t total = std::accumulate(found.lengths.begin(), found.lengths.end(), int64_t(0));
  CHECK(total == int64_t(found.numbers.size()));

  std::string text(input.file.begin(), input.file.end());
  char* at = text.data();
  for (const double number : found.numbers) {
    while (*at != '-' && (*at < '0' || *at > '9')) ++at;
    CHECK(std::strtod(at, &at) == number);
  }
  return 0;
}
