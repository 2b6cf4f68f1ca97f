#include "bindings/buffers.h"
#include "kernels/png_rows.h"

namespace nb = nanobind;

namespace feedline {

void bind_png(nb::module_& module) {
  module.def("unfilter_png", [](nb::handle rows, int channels, nb::handle array) {
    const Buffer source(rows, 1), target(array, 3, true);
    const auto filtered = source.packed<const uint8_t>();
    const auto pixels = target.packed<uint8_t>();
    const size_t height = target.size(0), width = target.size(1);
    if ((channels != 1 && channels != 3 && channels != 4) || pixels.empty() ||
        target.size(2) != (channels == 1 ? 1 : 4) ||
        filtered.size() != height * (1 + width * channels)) {
      throw std::invalid_argument("the rows do not fit the pixels");
    }
    nb::gil_scoped_release release;
    return unfilter_png(filtered, width, channels, pixels.data());
  });
}

}  // namespace feedline
