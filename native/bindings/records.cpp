#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <cstring>

#include "bindings/buffers.h"
#include "deferred.h"
#include "records/fields.h"
#include "records/file_reader.h"
#include "records/framing.h"

namespace nb = nanobind;

namespace feedline {
namespace {

using namespace records;

template <class T>
using Input = nb::ndarray<const T, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

Bytes bytes_of(const nb::bytes& bytes) {
  return {static_cast<const uint8_t*>(bytes.data()), bytes.size()};
}

// Keys and names need not be UTF-8; this keeps their bytes, as os.fsdecode does.
nb::object to_text(std::string_view text) {
  return nb::steal(PyUnicode_DecodeUTF8(text.data(), text.size(), "surrogateescape"));
}

// A flat array of `Cell`s, which takes over the vector's memory.
template <class Cell = int64_t, class T>
nb::object to_array(std::vector<T>&& values) {
  auto* kept = new std::vector<T>(std::move(values));
  nb::capsule owner(kept, [](void* p) noexcept { delete static_cast<std::vector<T>*>(p); });
  const size_t cells = kept->size() * sizeof(T) / sizeof(Cell);
  return nb::cast(nb::ndarray<nb::numpy, Cell>(kept->data(), {cells}, owner));
}

nb::tuple to_python(const Survey& survey) {
  nb::dict keys;
  for (const auto& [name, key] : survey.keys) {
    keys[to_text(name)] =
        nb::make_tuple(int(key.kind), key.records, key.fewest, key.most, key.first, key.varies);
  }
  return nb::make_tuple(survey.records, keys);
}

nb::object to_python(const std::vector<Range>& ranges) {
  std::vector<int64_t> flat;
  for (const Range range : ranges)
    flat.insert(flat.end(), {int64_t(range.begin), int64_t(range.size())});
  return to_array(std::move(flat));
}

std::vector<Range> ranges_in(size_t size, Input<int64_t> starts, Input<int64_t> lengths) {
  if (starts.size() != lengths.size()) throw std::invalid_argument("unequal starts and lengths");
  std::vector<Range> ranges;
  for (size_t i = 0; i < starts.size(); ++i) {
    const uint64_t start = starts(i), length = lengths(i);
    if (start > size || length > size - start)
      throw std::out_of_range("a record leaves its buffer");
    ranges.push_back({start, start + length});
  }
  return ranges;
}

nb::tuple scan(uint64_t size, const Window::Read& read, int framing) {
  TarIndex index;
  {
    nb::gil_scoped_release released;
    Window window(size, read);
    if (framing == kTar) {
      index = scan_tar(window);
    } else if (framing == kTarMembers) {
      index = scan_tar_members(window);
    } else {
      static_cast<Index&>(index) = scan_tfrecord(window, framing == kTfRecord);
    }
  }
  return nb::make_tuple(to_python(index.records), to_python(index.survey),
                        nb::bytes(index.names.data(), index.names.size()),
                        to_text(index.scattered));
}

nb::tuple scan_file(nb::bytes path, int framing) {
  struct Fault {
    int64_t code;
  };
  const int64_t bounds[] = {0, 0};
  const PathTable paths{{path.c_str(), path.size()}, {}, bounds};
  try {
    OpenFile file(paths);
    if (nb::gil_scoped_release released; const int64_t fault = file.switch_to(0))
      throw Fault{fault};
    const auto read = [&](uint64_t offset, std::span<uint8_t> into) {
      if (const int64_t fault = file.read(offset, into)) throw Fault{fault};
    };
    return scan(file.size(), read, framing);
  } catch (Fault fault) {
    errno = fault.code > 0 ? fault.code : EIO;
    PyErr_SetFromErrno(PyExc_OSError);
    throw nb::python_error();
  }
}

// `read_at(offset, count)` gives exactly that many bytes.
Window::Read reader_of(const nb::callable& read_at) {
  return [&](uint64_t offset, std::span<uint8_t> into) {
    nb::gil_scoped_acquire held;
    const auto piece = nb::cast<nb::bytes>(read_at(offset, into.size()));
    if (piece.size() != into.size()) throw std::length_error("read_at gave too few bytes");
    std::memcpy(into.data(), piece.data(), into.size());
  };
}

nb::tuple scan_stream(nb::callable read_at, uint64_t size, int framing) {
  return scan(size, reader_of(read_at), framing);
}

nb::tuple list_stream(nb::callable read_at, uint64_t size) {
  Window file(size, reader_of(read_at));
  TarListing listing;
  std::string damage;
  try {
    listing = list_tar(file);
  } catch (const Damage& error) {
    damage = error.what();
  }
  return nb::make_tuple(to_array(std::move(listing.places)), to_text(listing.texts),
                        to_text(damage));
}

using Wanted = std::vector<std::pair<nb::bytes, int>>;

std::vector<Request> to_requests(const Wanted& wanted) {
  std::vector<Request> requests;
  for (const auto& [key, kind] : wanted) {
    requests.push_back({{key.c_str(), key.size()}, Kind(kind)});
  }
  return requests;
}

nb::tuple table_to_python(Table table) {
  nb::list columns;
  for (auto& column : table.columns) {
    columns.append(
        nb::make_tuple(to_array(std::move(column.counts)), to_array(std::move(column.values))));
  }
  nb::dict errors;
  for (const auto& [row, cause] : table.errors) errors[nb::int_(row)] = to_text(cause);
  return nb::make_tuple(columns, errors);
}

nb::tuple take(Input<uint8_t> buffer, Input<int64_t> starts, Input<int64_t> lengths, int framing,
               const Wanted& wanted) {
  const auto requests = to_requests(wanted);
  Table table(0);
  {
    nb::gil_scoped_release released;
    Window data({buffer.data(), buffer.size()});
    const auto fill = [&](Range record, auto& columns) {
      take_values(data, record, Framing(framing), requests, columns);
    };
    table = tabulate(ranges_in(data.size(), starts, lengths), requests.size(), fill);
  }
  return table_to_python(std::move(table));
}

nb::object headers(nb::bytes root, Input<uint8_t> names, Input<int64_t> bounds,
                   Input<int64_t> files, Input<int64_t> offsets, Input<int64_t> lengths,
                   int framing, const Wanted& wanted, bool is_encoded, size_t room,
                   double quick_seconds) {
  const auto span = [](const Input<int64_t>& own) { return std::span(own.data(), own.size()); };
  const PathTable paths{{root.c_str(), root.size()},
                        {reinterpret_cast<const char*>(names.data()), names.size()},
                        span(bounds)};
  const Contents contents{to_requests(wanted), Framing(framing), is_encoded};
  std::optional<Headers> found;
  {
    nb::gil_scoped_release released;
    const ReadList reads{span(files), span(offsets), span(lengths)};
    found = read_headers(paths, reads, contents, room, quick_seconds);
  }
  if (!found) return nb::none();
  return nb::make_tuple(to_array(std::move(found->places)),
                        to_array<uint8_t>(std::move(found->strings)),
                        table_to_python(std::move(found->table)));
}

nb::tuple survey(Input<uint8_t> buffer, Input<int64_t> starts, Input<int64_t> lengths) {
  Window data({buffer.data(), buffer.size()});
  Survey found;
  for (const Range record : ranges_in(data.size(), starts, lengths)) {
    try {
      found.add(list_features(data, record));
    } catch (const Damage&) {
      // Reading the record reports it.
    }
  }
  return to_python(found);
}

nb::list members(nb::bytes sample) {
  Window data(bytes_of(sample));
  nb::list names;
  for (const std::string& name : list_members(data, {0, data.size()})) names.append(to_text(name));
  return names;
}

}  // namespace

void bind_records(nb::module_& module) {
  module.def("starts_tfrecord", [](nb::bytes head) { return starts_tfrecord(bytes_of(head)); });
  module.def("starts_tar", [](nb::bytes head) { return starts_tar(bytes_of(head)); });
  module.def("scan_records", &scan_file);
  module.def("scan_stream", &scan_stream);
  module.def("list_tar", &list_stream);
  module.def("take_fields", &take);
  module.def("read_headers", &headers);
  module.def("survey_examples", &survey);
  module.def("tar_members", &members);
}

}  // namespace feedline
