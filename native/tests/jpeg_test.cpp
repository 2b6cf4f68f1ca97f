// Takes a folder of JPEGs that the decoder accepts; tests/native/make_jpegs.py writes one.
#include <filesystem>
#include <fstream>
#include <random>
#include <vector>

#include "check.h"
#include "jpeg/decoder.h"
#include "jpeg/scratch.h"
#include "simd.h"

namespace {

using feedline::Rect;
using File = std::vector<uint8_t>;
using Pixels = std::vector<uint8_t>;  // Plane by plane.
namespace jpeg = feedline::jpeg;

constexpr int kWindows = 6, kMutations = 100;

std::mt19937 random_bits(1);

int below(size_t limit) { return random_bits() % limit; }

Rect whole(const jpeg::Info& info) { return {0, 0, info.height, info.width}; }

Rect random_window(const jpeg::Info& info) {
  const int top = below(info.height), left = below(info.width);
  return {top, left, 1 + below(info.height - top), 1 + below(info.width - left)};
}

std::optional<Pixels> decode(jpeg::Decoder& decoder, const File& file, Rect window) {
  std::optional<Pixels> pixels;
  const jpeg::Job job{file, window};
  decoder.decode({&job, 1}, [&](size_t, const jpeg::Planes* planes) {
    if (!planes) return;
    pixels.emplace();
    for (int channel = 0; channel < planes->channels; ++channel) {
      for (int y = 0; y < window.height; ++y) {
        const uint8_t* row = planes->data + channel * planes->plane_stride + y * planes->row_stride;
        pixels->insert(pixels->end(), row, row + window.width);
        // The sanitiser checks the promised slack.
        const volatile uint8_t* slack = row;
        [[maybe_unused]] const int ends =
            slack[-feedline::simd::kSlack] + slack[window.width + feedline::simd::kSlack - 1];
      }
    }
  });
  return pixels;
}

Pixels crop(const Pixels& all, const jpeg::Info& info, Rect window) {
  Pixels part;
  for (int channel = 0; channel < info.channels; ++channel) {
    for (int y = window.top; y < window.bottom(); ++y) {
      const auto row = all.begin() + (channel * info.height + y) * info.width + window.left;
      part.insert(part.end(), row, row + window.width);
    }
  }
  return part;
}

// Says whether the whole file was taken.
bool check_windows(jpeg::Decoder& decoder, const File& file, int count) {
  const std::optional<jpeg::Info> info = jpeg::probe(file);
  if (!info) return false;
  const std::optional<Pixels> all = decode(decoder, file, whole(*info));
  for (int i = 0; i < count; ++i) {
    const Rect window = random_window(*info);
    // A fresh decoder has no memory to spare, so the sanitiser sees its bounds.
    jpeg::Decoder fresh;
    const std::optional<Pixels> part = decode(i % 2 ? decoder : fresh, file, window);
    if (all) CHECK(part == crop(*all, *info, window));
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
  std::vector<std::filesystem::path> paths(std::filesystem::directory_iterator(arguments[1]), {});
  std::ranges::sort(paths);
  jpeg::Decoder decoder;
  size_t taken = 0;
  for (const std::filesystem::path& path : paths) {
    std::ifstream stream(path, std::ios::binary);
    const File file(std::istreambuf_iterator<char>(stream), {});
    CHECK(check_windows(decoder, file, kWindows));
    for (int i = 0; i < kMutations; ++i) taken += check_windows(decoder, mutate(file), 1);
  }
  CHECK(taken > 0 && taken < paths.size() * kMutations);
}
