#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <algorithm>

#include "records/file_reader.h"

namespace nb = nanobind;

namespace feedline {
namespace {

template <typename T>
using Column = nb::ndarray<T, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
using Results = nb::ndarray<int64_t, nb::shape<3, -1>, nb::c_contig, nb::device::cpu>;

template <typename T>
std::span<T> span_of(const Column<T>& column) {
  return {column.data(), column.size()};
}

nb::tuple read(nb::bytes root, Column<const uint8_t> names, Column<const int64_t> bounds,
               Column<const int64_t> files, Column<const int64_t> offsets,
               Column<const int64_t> lengths, int64_t size_limit, Column<uint8_t> room,
               Results results) {
  const PathTable paths{{root.c_str(), root.size()},
                        {reinterpret_cast<const char*>(names.data()), names.size()},
                        span_of(bounds)};
  const auto row = [&](size_t i) {
    return std::span(results.data() + i * results.shape(1), results.shape(1));
  };
  size_t count;
  {
    nb::gil_scoped_release released;
    count = read_files(paths, {span_of(files), span_of(offsets), span_of(lengths)}, size_limit,
                       span_of(room), {row(0), row(1), row(2)});
  }
  const bool failed = std::ranges::any_of(row(2).first(count), [](int64_t f) { return f != 0; });
  return nb::make_tuple(count, failed);
}

}  // namespace

void bind_files(nb::module_& module) { module.def("read_files", &read); }

}  // namespace feedline
