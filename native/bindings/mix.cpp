#include "kernels/mix.h"

#include <vector>

#include "bindings/buffers.h"

namespace nb = nanobind;

namespace feedline {

void bind_mix(nb::module_& module) {
  module.def("mix", [](nb::handle array, nb::handle partner_rows, double own) {
    const Buffer batch(array, 4, true), rows(partner_rows, 1);
    const Array first = batch.image();
    if (first.channels > 1 && first.channel_stride != size_of(first.dtype)) {
      throw std::invalid_argument("the last axis must be contiguous");
    }
    std::vector<Array> images;
    std::vector<int> partners;
    for (ptrdiff_t i = 0; i < batch.size(); ++i) {
      images.push_back(batch.image(i));
      partners.push_back(int(rows.index(i, batch.size())));
    }
    nb::gil_scoped_release release;
    mix(images, partners, own);
  });
}

}  // namespace feedline
