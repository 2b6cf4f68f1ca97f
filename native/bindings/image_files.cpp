// Headers and whole images of the files that Python converts itself, such as masks.
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>

#include "bindings/buffers.h"
#include "program.h"

namespace nb = nanobind;

namespace feedline {
namespace {

using Pixels = nb::ndarray<nb::numpy, uint8_t>;

std::span<const uint8_t> view(const nb::bytes& file) {
  return {static_cast<const uint8_t*>(file.data()), file.size()};
}

// Calls `decode` without the GIL, and copies its result out of the decoder's memory.
template <class Header, class Decoder>
std::optional<Pixels> whole_image(const std::optional<Header>& header, Decoder& decoder,
                                  std::optional<Array> (Decoder::*decode)(const Header&, Rect)) {
  if (!header) return {};
  const size_t height = header->height, width = header->width;
  std::unique_ptr<uint8_t[]> copy;
  std::optional<Array> pixels;
  {
    nb::gil_scoped_release release;
    if ((pixels = (decoder.*decode)(*header, {0, 0, header->height, header->width}))) {
      const size_t row = width * pixels->pixel_stride;
      copy.reset(new uint8_t[height * row]);
      for (size_t y = 0; y < height; ++y) std::memcpy(&copy[y * row], pixels->at(y, 0, 0), row);
    }
    decoder.trim();
  }
  if (!pixels) return {};
  const nb::capsule owner(copy.get(),
                          [](void* held) noexcept { delete[] static_cast<uint8_t*>(held); });
  const int64_t step = pixels->pixel_stride;
  return Pixels(copy.release(), {height, width, size_t(pixels->channels)}, owner,
                {int64_t(width) * step, step, 1});
}

std::optional<png::Header> probe_png(const nb::bytes& file) {
  return png::parse_header(view(file));
}

std::optional<Pixels> decode_png(const nb::bytes& file, bool as_shown) {
  return whole_image(probe_png(file), own_png_decoder(),
                     as_shown ? &png::Decoder::shown : &png::Decoder::stored);
}

std::optional<webp::Header> probe_webp(const nb::bytes& file) {
  return webp::parse_header(view(file));
}

std::optional<Pixels> decode_webp(const nb::bytes& file) {
  return whole_image(probe_webp(file), own_webp_decoder(), &webp::Decoder::by_library);
}

}  // namespace

void bind_image_files(nb::module_& module) {
  nb::class_<png::Header>(module, "PngHeader")
      .def_ro("height", &png::Header::height)
      .def_ro("width", &png::Header::width)
      .def_ro("depth", &png::Header::depth)
      .def_ro("channels", &png::Header::channels)
      .def_ro("may_be_turned", &png::Header::may_be_turned)
      .def_prop_ro("shown_channels", &png::Header::shown_channels)
      .def_prop_ro("is_plain", &png::Header::is_plain);
  nb::class_<webp::Header>(module, "WebpHeader")
      .def_ro("height", &webp::Header::height)
      .def_ro("width", &webp::Header::width)
      .def_prop_ro("shown_channels", &webp::Header::channels)
      .def_ro("orientation", &webp::Header::orientation);
  module.def("probe_png", &probe_png);
  module.def("decode_png", &decode_png);
  module.def("probe_webp", &probe_webp);
  module.def("decode_webp", &decode_webp);
  module.def("programs_decode",
             [](const nb::bytes& file) { return probe(view(file)).has_value(); });
}

}  // namespace feedline
