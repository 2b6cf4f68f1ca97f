// The JPEG decoder on its own, for tests.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include "jpeg/decoder.h"

namespace nb = nanobind;

namespace feedline {
namespace {

using Four = std::array<int, 4>;
using Pixels = nb::ndarray<nb::numpy, uint8_t>;

std::span<const uint8_t> view(const nb::bytes& file) {
  return {static_cast<const uint8_t*>(file.data()), file.size()};
}

std::optional<Four> probe_jpeg(const nb::bytes& file) {
  const std::optional<jpeg::Info> info = jpeg::probe(view(file));
  if (!info) return {};
  return Four{info->height, info->width, info->channels, info->orientation};
}

Pixels interleave(const jpeg::Planes& planes, size_t height, size_t width) {
  const size_t channels = planes.channels;
  auto* const data = new uint8_t[height * width * channels];
  const nb::capsule owner(data, [](void* held) noexcept { delete[] static_cast<uint8_t*>(held); });
  uint8_t* next = data;
  for (size_t y = 0; y < height; ++y) {
    const uint8_t* row = planes.data + y * planes.row_stride;
    for (size_t x = 0; x < width; ++x) {
      for (size_t c = 0; c < channels; ++c) *next++ = row[c * planes.plane_stride + x];
    }
  }
  return {data, {height, width, channels}, owner};
}

std::vector<std::optional<Pixels>> decode_jpeg_windows(
    const std::vector<std::pair<nb::bytes, Four>>& requests) {
  jpeg::Decoder decoder;
  std::vector<std::optional<Pixels>> images;
  for (const auto& [file, box] : requests) {
    const auto planes = decoder.decode({view(file), {box[0], box[1], box[2], box[3]}});
    images.push_back(planes ? interleave(*planes, box[2], box[3]) : std::optional<Pixels>());
  }
  return images;
}

}  // namespace

void bind_jpeg(nb::module_& module) {
  module.def("probe_jpeg", &probe_jpeg, "Height, width, channels and orientation, or None.");
  module.def("decode_jpeg_windows", &decode_jpeg_windows,
             "For each (file, (top, left, height, width)), its HWC pixels, or None if declined.");
}

}  // namespace feedline
