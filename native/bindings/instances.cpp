#include "kernels/instances.h"

#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "bindings/buffers.h"
#include "records/polygons.h"

namespace nb = nanobind;

namespace feedline {

void bind_instances(nb::module_& module) {
  module.def("instance_layout", [](nb::handle words) {
    InstanceLayout layout = instance_layout(Buffer(words, 1).packed<const int32_t>());
    return std::tuple(std::move(layout.starts), layout.height, layout.width);
  });
  module.def("runs_of_text", [](nb::bytes text) {
    const std::vector<int32_t> runs = runs_of_text({text.c_str(), text.size()});
    return nb::bytes(runs.data(), runs.size() * sizeof(int32_t));
  });
  module.def("polygons_of_texts", [](nb::list texts) {
    records::Polygons found;
    for (nb::handle text : texts) {
      const auto bytes = Buffer(text, 1).packed<const char>();  // The list keeps them alive.
      found.add({bytes.data(), bytes.size()});
    }
    const auto packed = [](const auto& own) { return nb::bytes(own.data(), 8 * own.size()); };
    return std::tuple(packed(found.counts), packed(found.lengths), packed(found.numbers));
  });
  module.def("draw_instances", [](nb::handle word_array, nb::handle plane_array) {
    const Buffer words(word_array, 1), planes(plane_array, 3, true);
    nb::gil_scoped_release release;
    draw_instances(words.packed<const int32_t>(), planes.packed<uint8_t>(), int(planes.size(1)),
                   int(planes.size(2)));
  });
  module.def("unpack_instances", [](nb::handle array) {
    const Buffer masks(array, 3, true);
    nb::gil_scoped_release release;
    unpack_instances(masks.packed<uint8_t>(), masks.size(1) * masks.size(2));
  });
}

}  // namespace feedline
