// What the decoder's tests and fuzz targets share.
#pragma once

#include <filesystem>
#include <fstream>

#include "jpeg/decoder.h"
#include "jpeg/seek_index.h"
#include "records/crc32c.h"
#include "simd.h"

namespace feedline::tests {

using File = std::vector<uint8_t>;
using Decoded = std::vector<uint8_t>;  // Plane by plane.

inline constexpr size_t kAnySize = 1 << 20;

// In the order of their names.
inline std::vector<File> files_in(const char* folder) {
  std::vector<std::filesystem::path> paths(std::filesystem::directory_iterator(folder), {});
  std::ranges::sort(paths);
  std::vector<File> files;
  for (const std::filesystem::path& path : paths) {
    std::ifstream stream(path, std::ios::binary);
    files.emplace_back(std::istreambuf_iterator<char>(stream), std::istreambuf_iterator<char>());
    files.back().shrink_to_fit();  // So that the sanitizer knows where it ends.
  }
  return files;
}

inline Rect whole(const jpeg::Info& info) { return {0, 0, info.height, info.width}; }

inline jpeg::Info reduced(jpeg::Info info, int halvings) {
  info.height = jpeg::divide_up(info.height, 1 << halvings);
  info.width = jpeg::divide_up(info.width, 1 << halvings);
  return info;
}

// So that the sanitiser checks the promised slack.
inline void touch_slack(const volatile uint8_t* row, int width) {
  [[maybe_unused]] const int ends = row[-simd::kSlack] + row[width + simd::kSlack - 1];
}

inline std::optional<Decoded> decode(jpeg::Decoder& decoder, const File& file, Rect window,
                                     const File& index = {}, int halvings = 0) {
  const std::optional<jpeg::Planes> planes = decoder.decode({file, window, index, halvings});
  if (!planes) return {};
  std::optional<Decoded> pixels = Decoded();
  for (int channel = 0; channel < planes->channels; ++channel) {
    for (int y = 0; y < window.height; ++y) {
      const uint8_t* row = planes->data + channel * planes->plane_stride + y * planes->row_stride;
      pixels->insert(pixels->end(), row, row + window.width);
      touch_slack(row, window.width);
    }
  }
  return pixels;
}

inline std::optional<Decoded> decode_in_strips(jpeg::Decoder& decoder, const jpeg::Job& job) {
  const size_t height = job.window.height, width = job.window.width;
  Decoded pixels;
  const auto receive = [&](const jpeg::Planes& rows, int top, int count) {
    pixels.resize(rows.channels * height * width);
    for (int channel = 0; channel < rows.channels; ++channel) {
      for (int y = 0; y < count; ++y) {
        const uint8_t* row = rows.data + channel * rows.plane_stride + y * rows.row_stride;
        std::copy_n(row, width, &pixels[(channel * height + top + y) * width]);
        touch_slack(row, width);
      }
    }
  };
  return decoder.decode_in_strips(job, receive) ? std::optional(pixels) : std::nullopt;
}

inline Decoded crop(const Decoded& all, const jpeg::Info& info, Rect window) {
  Decoded part;
  for (int channel = 0; channel < info.channels; ++channel) {
    for (int y = window.top; y < window.bottom(); ++y) {
      const auto row = all.begin() + (channel * info.height + y) * info.width + window.left;
      part.insert(part.end(), row, row + window.width);
    }
  }
  return part;
}

// Whether the decoder would start from the index, rather than locate the window.
inline bool is_used(const File& file, const File& index) {
  const std::optional<jpeg::Header> header = jpeg::parse_header(file);
  jpeg::Bitstream stream;
  std::vector<jpeg::Run> runs;
  return header && jpeg::seek(*header, index, {0, 0, 1, 1}, stream, runs);
}

// Gives a changed index the checksum that lets it pass.
inline void seal(File& index) {
  const size_t body = index.size() - 4;
  simd::store(&index[body], records::crc32c({index.data(), body}));
}

}  // namespace feedline::tests
