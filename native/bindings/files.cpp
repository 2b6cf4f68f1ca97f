#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <system_error>

#include "records/crc32.h"
#include "records/crc32c.h"
#include "records/file_reader.h"
#include "records/mapping.h"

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

PathTable table_of(const nb::bytes& root, const Column<const uint8_t>& names,
                   const Column<const int64_t>& bounds) {
  return {{root.c_str(), root.size()},
          {reinterpret_cast<const char*>(names.data()), names.size()},
          span_of(bounds)};
}

void stamp(nb::bytes root, Column<const uint8_t> names, Column<const int64_t> bounds,
           Column<const int64_t> files, Column<uint64_t> stamps) {
  const PathTable paths = table_of(root, names, bounds);
  nb::gil_scoped_release released;
  stamp_files(paths, span_of(files), span_of(stamps));
}

uint32_t record_checksum(records::Bytes bytes) { return records::crc32c(bytes); }

template <uint32_t (*checksum)(records::Bytes)>
std::vector<uint32_t> checksums(Column<const uint8_t> buffer, Column<const int64_t> starts,
                                Column<const int64_t> lengths) {
  if (starts.size() != lengths.size()) throw std::invalid_argument("each start needs a length");
  nb::gil_scoped_release released;
  std::vector<uint32_t> sums;
  for (size_t i = 0; i < starts.size(); ++i) {
    const size_t start = starts(i), length = lengths(i);
    if (start > buffer.size() || length > buffer.size() - start) {
      throw std::out_of_range("a range lies outside its buffer");
    }
    sums.push_back(checksum({buffer.data() + start, length}));
  }
  return sums;
}

nb::tuple read(nb::bytes root, Column<const uint8_t> names, Column<const int64_t> bounds,
               Column<const int64_t> files, Column<const int64_t> offsets,
               Column<const int64_t> lengths, int64_t size_limit, Column<uint8_t> room,
               Results results) {
  const PathTable paths = table_of(root, names, bounds);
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

nb::ndarray<nb::numpy, const uint8_t> map_file(int handle, size_t size, int64_t tag) {
  try {
    auto* mapping = new Mapping(handle, size, tag);
    nb::capsule owner(mapping, [](void* held) noexcept { delete static_cast<Mapping*>(held); });
    return {mapping->bytes().data(), {size}, owner};
  } catch (const std::system_error& error) {
    errno = error.code().value();
    PyErr_SetFromErrno(PyExc_OSError);
    throw nb::python_error();
  }
}

}  // namespace

void bind_files(nb::module_& module) {
  module.def("read_files", &read);
  module.def("stamp_files", &stamp);
  module.def("checksums", &checksums<record_checksum>);
  module.def("zip_checksums", &checksums<records::crc32>);
  module.def("map_file", &map_file);
  module.def("lost_maps", &Mapping::lost);
}

}  // namespace feedline
