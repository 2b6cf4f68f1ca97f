#include "records/file_reader.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <limits>
#include <string>
#include <vector>

#include "tests/check.h"

using namespace feedline;

// Tries every range around a file's ends, into rooms that are just too small or just large enough.
int main() {
  const std::string content = "0123456789";
  char path[] = "/tmp/feedline-XXXXXX";
  const int handle = mkstemp(path);
  CHECK(write(handle, content.data(), content.size()) == 10);
  close(handle);

  const int64_t bounds[] = {0, 0, 5}, files[] = {0, 1, 0};
  const PathTable paths{path, "-gone", bounds};
  constexpr int64_t kHuge = std::numeric_limits<int64_t>::max();
  const int64_t values[] = {-kHuge, -1, 0, 1, 5, 9, 10, 11, kHuge};
  for (const int64_t offset : values) {
    for (const int64_t length : values) {
      for (int64_t space = 0; space <= 21; ++space) {
        std::vector<uint8_t> room(space);
        const int64_t offsets[] = {offset, 0, offset}, lengths[] = {length, 1, length};
        int64_t starts[3], sizes[3], faults[3];
        const size_t count =
            read_files(paths, {files, offsets, lengths}, 10, room, {starts, sizes, faults});
        if (offset < 0 || length < 0 || length > 10 - offset) {
          CHECK(count == 3 && faults[0] == kCutShort && faults[2] == kCutShort);
          continue;
        }
        // The missing file leaves a gap of one byte.
        CHECK(count == (space < length ? 0 : space < 2 * length + 1 ? 2 : 3));
        if (count < 3) continue;
        CHECK(faults[1] == ENOENT && faults[2] == 0 && starts[2] == length + 1);
        CHECK(std::equal(&content[offset], &content[offset] + length, room.begin() + starts[2]));
      }
    }
  }
  unlink(path);
}
