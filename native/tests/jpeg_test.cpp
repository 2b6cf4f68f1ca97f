// Takes a folder of JPEGs that the decoder accepts; tests/native/make_jpegs.py writes one.
#include <random>
#include <vector>

#include "check.h"
#include "decoding.h"
#include "jpeg/scratch.h"

namespace {

using namespace feedline;
using namespace feedline::tests;

constexpr int kWindows = 6, kMutations = 100, kReducedMutations = 10, kForgeries = 30;

std::mt19937 random_bits(1);

int below(size_t limit) { return random_bits() % limit; }

Rect random_window(const jpeg::Info& info) {
  const int top = below(info.height), left = below(info.width);
  return {top, left, 1 + below(info.height - top), 1 + below(info.width - left)};
}

// Says whether the whole file was taken.
bool check_windows(jpeg::Decoder& decoder, const File& file, int count, int halvings) {
  const std::optional<jpeg::Info> stored = jpeg::probe(file);
  if (!stored) return false;
  const jpeg::Info info = reduced(*stored, halvings);
  const std::optional<Decoded> all = decode(decoder, file, whole(info), {}, halvings);
  const File index = decoder.index(file, kAnySize);
  if (all) CHECK(index.empty() == jpeg::parse_header(file)->progressive);
  for (int i = 0; i < count; ++i) {
    const Rect window = random_window(info);
    // A fresh decoder has no memory to spare, so the sanitiser sees its bounds.
    jpeg::Decoder fresh;
    const std::optional<Decoded> part = decode(i % 2 ? decoder : fresh, file, window, {}, halvings);
    if (all) CHECK(part == crop(*all, info, window));
    CHECK(decode(decoder, file, window, index, halvings) == part);
    if (count == 1) continue;  // Damaged files get their strips in the fuzz target.
    const jpeg::Job job{file, window, i % 3 ? std::span<const uint8_t>() : index, halvings};
    CHECK(decode_in_strips(i % 2 ? fresh : decoder, job) == part);
  }
  return all.has_value();
}

File mutate(File file) {
  for (int changes = 1 + below(3); changes > 0 && !file.empty(); --changes) {
    const size_t reach = below(2) ? file.size() : std::min<size_t>(file.size(), 700);  // Headers.
    const auto at = file.begin() + below(reach);
    const auto until = at + below(std::min<size_t>(file.end() - at, 400));
    switch (below(8)) {
      case 0:
        file.erase(at, until);
        break;
      case 1:
        std::fill(at, until, below(2) ? 0 : below(255));
        break;
      case 2:
        file.insert(at, {0xFF, uint8_t(0xC0 + below(64))});
        break;
      case 3:
        *at = below(256);
        break;
      default:
        *at ^= 1 << below(8);
    }
  }
  file.shrink_to_fit();
  return file;
}

// Garbage of the same length, with a checksum that lets it pass.
File forge(File index) {
  const size_t body = index.size() - 4;
  if (below(4) == 0) std::generate(&index[20 + below(body - 20)], &index[body], random_bits);
  for (int flips = 1 + below(4); flips > 0; --flips) index[below(body)] ^= 1 << below(8);
  seal(index);
  return index;
}

// Returns how many forgeries were used. Those may give any pixels, but must leave no trace.
int check_index(jpeg::Decoder& decoder, const File& file) {
  const jpeg::Info info = *jpeg::probe(file);
  const Decoded all = *decode(decoder, file, whole(info));
  const File full = decoder.index(file, kAnySize);
  CHECK(is_used(file, full));
  int used = 0;
  for (int i = 0; i < kForgeries; ++i) {
    const size_t limit = 1 + below(2 * full.size());
    const File sparse = decoder.index(file, limit), &index = sparse.empty() ? full : sparse;
    CHECK(sparse.size() <= limit);
    const File forged = forge(index), damaged = mutate(index);
    used += is_used(file, forged);
    CHECK(is_used(file, damaged) == (damaged == index));
    const Rect window = random_window(info);
    decode(decoder, file, window, forged);
    decode(decoder, mutate(file), window, index);
    CHECK(decode(decoder, file, window, i % 2 ? index : damaged) == crop(all, info, window));
    jpeg::Decoder fresh;
    decode(fresh, file, whole(info), forged);
    const int halvings = 1 + i % jpeg::kMostHalvings;
    if (i < 6) decode(decoder, file, random_window(reduced(info, halvings)), forged, halvings);
  }
  return used;
}

// The index suits the headers, but leads into bits that mean something else.
void check_index_of_other_bits(jpeg::Decoder& decoder, File file) {
  const File index = decoder.index(file, kAnySize);
  const Rect window = whole(*jpeg::probe(file));
  const auto scan = file.end() - jpeg::parse_header(file)->scan.size();
  for (const int byte : {0x00, 0x7F, 0xFE, 0xFF}) {
    std::fill(scan, file.end(), byte);
    jpeg::Decoder fresh;
    decode(fresh, file, window, index);
  }
}

void check_memory_is_given_back() {
  jpeg::Scratch<uint8_t> scratch;
  const auto kept_after = [&](size_t megabytes, int times) {
    for (int i = 0; i < times; ++i) scratch.reserve(megabytes << 20);
    scratch.trim();
    return scratch.data() != nullptr;
  };
  CHECK(kept_after(1, 100));
  CHECK(kept_after(40, 1));
  CHECK(!kept_after(1, 100));
  CHECK(!kept_after(100, 1));
}

}  // namespace

int main(int count, char** arguments) {
  CHECK(count == 2);
  check_memory_is_given_back();
  const std::vector<File> files = files_in(arguments[1]);
  jpeg::Decoder decoder;
  size_t taken = 0, forgeries_used = 0;
  for (const File& file : files) {
    for (int halvings = 0; halvings <= jpeg::kMostHalvings; ++halvings) {
      CHECK(check_windows(decoder, file, kWindows, halvings));
      for (int i = 0; i < (halvings ? kReducedMutations : kMutations); ++i) {
        const bool is_taken = check_windows(decoder, mutate(file), 1, halvings);
        taken += is_taken && halvings == 0;
      }
    }
    if (jpeg::parse_header(file)->progressive) continue;
    forgeries_used += check_index(decoder, file);
    check_index_of_other_bits(decoder, file);
  }
  CHECK(taken > 0 && taken < files.size() * kMutations);
  CHECK(forgeries_used > files.size() * kForgeries / 10);
}
