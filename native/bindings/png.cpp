// The PNG decoder, and the inflater that it borrows from Python's isal package.
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>

#include "bindings/buffers.h"
#include "program.h"

namespace nb = nanobind;

namespace feedline {
namespace {

// ISA-L's `inflate_state`, of which a caller sets only these first members. It takes 87 kB.
struct InflateState {
  uint8_t* next_out;
  uint32_t avail_out, total_out;
  const uint8_t* next_in;
  uint64_t read_in;
  uint32_t avail_in;
  uint8_t rest[256 << 10];
};

void (*isal_inflate_init)(InflateState*);
int (*isal_inflate)(InflateState*);
uint32_t (*crc32_gzip_refl)(uint32_t, const uint8_t*, uint64_t);

bool inflate(png::Bytes stream, std::span<uint8_t> out) {
  if (std::max(stream.size(), out.size()) > INT32_MAX) return false;
  thread_local const std::unique_ptr<InflateState> state(new InflateState);
  isal_inflate_init(state.get());
  state->next_in = stream.data(), state->avail_in = stream.size();
  state->next_out = out.data(), state->avail_out = out.size();
  return isal_inflate(state.get()) == 0 && state->avail_out == 0;
}

void use_isal(uintptr_t init, uintptr_t step, uintptr_t crc32) {
  isal_inflate_init = reinterpret_cast<decltype(isal_inflate_init)>(init);
  isal_inflate = reinterpret_cast<decltype(isal_inflate)>(step);
  crc32_gzip_refl = reinterpret_cast<decltype(crc32_gzip_refl)>(crc32);
  png::use_inflater(
      {inflate, [](png::Bytes all) { return crc32_gzip_refl(0, all.data(), all.size()); }});
}

std::optional<png::Header> probe_png(const nb::bytes& file) {
  return png::parse_header({static_cast<const uint8_t*>(file.data()), file.size()});
}

using Pixels = nb::ndarray<nb::numpy, uint8_t>;

std::optional<Pixels> decode_png(const nb::bytes& file, bool as_shown) {
  const std::optional<png::Header> header = probe_png(file);
  if (!header) return {};
  const size_t height = header->height, width = header->width;
  std::unique_ptr<uint8_t[]> copy;
  std::optional<Array> pixels;
  {
    nb::gil_scoped_release release;
    png::Decoder& decoder = own_png_decoder();
    const Rect all{0, 0, header->height, header->width};
    if ((pixels = as_shown ? decoder.shown(*header, all) : decoder.stored(*header, all))) {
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

}  // namespace

void bind_png(nb::module_& module) {
  nb::class_<png::Header>(module, "PngHeader")
      .def_ro("height", &png::Header::height)
      .def_ro("width", &png::Header::width)
      .def_ro("depth", &png::Header::depth)
      .def_ro("channels", &png::Header::channels)
      .def_ro("has_transparency", &png::Header::has_transparency)
      .def_ro("may_be_turned", &png::Header::may_be_turned)
      .def_prop_ro("shown_channels", &png::Header::shown_channels)
      .def_prop_ro("is_plain", &png::Header::is_plain);
  module.def("use_isal", &use_isal);
  module.def("probe_png", &probe_png);
  module.def("decode_png", &decode_png);
}

}  // namespace feedline
