// Turns Python's ops and arrays into a Program, and runs it without the GIL.
#include "bindings/descriptions.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "jpeg/decoder.h"

namespace nb = nanobind;

namespace feedline {
namespace {

// A batch of more bytes than this leaves the cache before anything reads it.
constexpr ptrdiff_t kStreamingBytes = 4 << 20;

Column shared_column(nb::handle value) {
  Column column;
  if (nb::isinstance<nb::tuple>(value)) {
    for (nb::handle item : value) column.values.push_back(nb::cast<double>(item));
    column.width = int(column.values.size());
  } else {
    column.values = {nb::cast<double>(value)};
  }
  return column;
}

Column to_column(const Buffer& array, int samples) {
  Column column;
  column.shared = array.rank() == 0;
  column.width = array.rank() > 1 ? int(array.size(1)) : 1;
  if (!column.shared && array.size() != samples) {
    throw std::invalid_argument("a parameter needs one row for each sample");
  }
  column.values.reserve(size_t(column.shared ? 1 : samples) * column.width);
  for (int i = 0; i < (column.shared ? 1 : samples); ++i) {
    for (int k = 0; k < column.width; ++k) column.values.push_back(array.number(i, k));
  }
  return column;
}

std::span<const uint8_t> file_of(const Input& input) {
  return std::get<std::span<const uint8_t>>(input.image);
}

ProgramDescription into_batch(std::vector<OpDescription> ops, nb::handle batch, nb::handle slots) {
  return {std::move(ops),
          {},
          std::make_shared<Buffer>(batch, 4, true),
          std::make_shared<Buffer>(slots, 1)};
}

ProgramDescription into_images(std::vector<OpDescription> ops, nb::list images,
                               std::vector<float> padding) {
  ProgramDescription made{std::move(ops)};
  made.padding = std::move(padding);
  for (nb::handle image : images) made.images.push_back(std::make_shared<Buffer>(image, 3, true));
  return made;
}

ProgramDescription into_views(std::vector<OpDescription> ops,
                              std::vector<ProgramDescription> views) {
  return {std::move(ops), std::move(views)};
}

std::vector<int> run(const ProgramDescription& program, const Inputs& inputs) {
  nb::gil_scoped_release release;
  return execute(program.program(inputs.samples), inputs.all);
}

void probe_files(const Inputs& files, nb::handle table) {
  const Buffer out(table, 2, true);
  const auto cells = out.packed<int64_t>();
  if (out.size(0) != 4 || out.size(1) != files.samples) {
    throw std::invalid_argument("the table needs four rows, and a column for each sample");
  }
  nb::gil_scoped_release release;
  for (const Input& input : files.all) {
    const auto info = probe(file_of(input));
    if (!info) continue;
    const Shape shape = info->shape;
    const int facts[] = {shape.height, shape.width, shape.channels, info->orientation};
    for (int k = 0; k < 4; ++k) cells[k * files.samples + input.sample] = facts[k];
  }
}

nb::list index_jpegs(const Inputs& files, nb::handle limit_array) {
  const Buffer limits(limit_array, 1);
  std::vector<std::vector<uint8_t>> indexes;
  {
    nb::gil_scoped_release release;
    for (size_t i = 0; i < files.all.size(); ++i) {
      indexes.push_back(index_jpeg(file_of(files.all[i]), limits.index(i, PTRDIFF_MAX)));
    }
  }
  nb::list blobs;
  for (const auto& index : indexes) blobs.append(nb::bytes(index.data(), index.size()));
  return blobs;
}

}  // namespace

OpDescription::OpDescription(const std::string& kind, bool windowed, bool fused,
                             nb::dict parameters)
    : make_(&op_factories().at(kind)), windowed_(windowed), fused_(fused) {
  for (const auto [key, value] : parameters) {
    const auto name = nb::cast<std::string>(key);
    if (nb::isinstance<nb::str>(value)) {
      shared_.texts[name] = nb::cast<std::string>(value);
    } else if (PyObject_CheckBuffer(value.ptr())) {
      arrays_.emplace_back(name, std::make_shared<Buffer>(value, -1));
    } else if (!value.is_none()) {
      shared_.columns[name] = shared_column(value);
    }
  }
}

Instruction OpDescription::instruction(int samples) const {
  Args all = shared_;
  for (const auto& [name, array] : arrays_) all.columns[name] = to_column(*array, samples);
  return {(*make_)(all), all.take("when"), windowed_, fused_};
}

Program ProgramDescription::program(int samples, ptrdiff_t slots) const {
  Program made;
  for (const OpDescription& op : ops) made.instructions.push_back(op.instruction(samples));
  for (const ProgramDescription& view : views) made.views.push_back(view.program(samples, slots));
  for (const auto& image : images) made.outputs.push_back(image->image());
  made.padding = padding;
  made.streaming = !padding.empty();
  if (!batch) return made;
  made.outputs.reserve(samples);
  for (int i = 0; i < samples; ++i) {
    made.outputs.push_back(batch->image(batch_slots->index(i, batch->size())));
  }
  const ptrdiff_t values = batch->size(1) * batch->size(2) * batch->size(3);
  const ptrdiff_t bytes = values * size_of(batch->image().dtype);
  made.streaming = (slots ? slots : batch->size()) * bytes > kStreamingBytes;
  return made;
}

std::vector<std::span<const uint8_t>> Inputs::spans(Vector buffer, Vector start_array,
                                                    Vector length_array) {
  const Buffer& bytes = held_.emplace_back(buffer, 1);
  const Buffer starts(start_array, 1), lengths(length_array, 1);
  std::vector<std::span<const uint8_t>> found;
  found.reserve(starts.size());
  for (ptrdiff_t i = 0; i < starts.size(); ++i) {
    const ptrdiff_t start = starts.index(i, bytes.size() + 1);
    found.emplace_back(bytes.data() + start, lengths.index(i, bytes.size() - start + 1));
  }
  return found;
}

void Inputs::add_files(Vector row_array, Vector buffer, Vector starts, Vector lengths) {
  const Buffer rows(row_array, 1);
  const auto files = spans(buffer, starts, lengths);
  for (size_t i = 0; i < files.size(); ++i) all.push_back({int(rows.index(i, samples)), files[i]});
}

void Inputs::add_deferred(Vector row_array, nb::handle place_array, nb::bytes root, Vector names,
                          Vector bounds, bool is_encoded, bool is_checked, double quick_seconds) {
  const Buffer rows(row_array, 1);
  const auto cells = held_.emplace_back(place_array, 2).packed<const int64_t>();
  if (cells.size_bytes() != rows.size() * sizeof(Place)) {
    throw std::invalid_argument("each image needs a place");
  }
  const auto text = [&](nb::handle bytes) {
    const auto held = held_.emplace_back(bytes, 1).packed<const char>();
    return std::string_view(held.data(), held.size());
  };
  const PathTable paths{text(root), text(names),
                        held_.emplace_back(bounds, 1).packed<const int64_t>()};
  const std::span places(reinterpret_cast<const Place*>(cells.data()), rows.size());
  ImageReader& reader =
      deferred_.emplace_back(paths, places, is_encoded, is_checked, quick_seconds);
  if (all.empty()) all.reserve(rows.size());  // Later calls must leave the growth geometric.
  for (int i = 0; i < rows.size(); ++i) {
    all.push_back({int(rows.index(i, samples)), {}, {}, &reader, i});
  }
}

void Inputs::add_seek_indexes(Vector buffer, Vector starts, Vector lengths) {
  const auto indexes = spans(buffer, starts, lengths);
  if (indexes.size() > all.size()) throw std::invalid_argument("a seek index has no file");
  const auto files = std::span(all).last(indexes.size());
  for (size_t i = 0; i < indexes.size(); ++i) files[i].seek_index = indexes[i];
}

void Inputs::add_pixels(Vector row_array, nb::handle image_array, Vector pick_array) {
  const Buffer& images = held_.emplace_back(image_array, 4);
  const Buffer rows(row_array, 1), picks(pick_array, 1);
  const Array first = images.image();
  if ((first.dtype != Dtype::u8 && first.dtype != Dtype::f32) || first.channels < 1) {
    throw std::invalid_argument("pixels must be uint8 or float32, with at least one channel");
  }
  if (all.empty()) all.reserve(rows.size());  // Later calls must leave the growth geometric.
  for (ptrdiff_t i = 0; i < rows.size(); ++i) {
    all.push_back({int(rows.index(i, samples)), images.image(picks.index(i, images.size()))});
  }
}

void Inputs::add_packed_pixels(Vector row_array, Vector buffer, Vector start_array,
                               nb::handle shape_array, bool floats) {
  const Buffer& bytes = held_.emplace_back(buffer, 1);
  const Buffer rows(row_array, 1), starts(start_array, 1), shapes(shape_array, 2);
  if (shapes.size(0) != rows.size() || shapes.size(1) != 3) {
    throw std::invalid_argument("each image needs a height, a width and a channel count");
  }
  const Dtype dtype = floats ? Dtype::f32 : Dtype::u8;
  for (ptrdiff_t i = 0; i < rows.size(); ++i) {
    const ptrdiff_t start = starts.index(i, bytes.size()), size = size_of(dtype);
    const double height = shapes.number(i, 0), width = shapes.number(i, 1),
                 depth = shapes.number(i, 2);
    const double room = double(bytes.size() - start);
    if (std::min({height, width, depth}) < 1 || std::max({height, width, depth}) > INT32_MAX ||
        height * width * depth * size > room) {
      throw std::out_of_range("an image lies outside its buffer");
    }
    const ptrdiff_t pixel = ptrdiff_t(depth) * size;
    all.push_back(
        {int(rows.index(i, samples)), Array{bytes.data() + start, dtype, int(height), int(width),
                                            int(depth), ptrdiff_t(width) * pixel, pixel, size}});
  }
}

void Inputs::add_tiles(const ProgramDescription& program, nb::object tiles, nb::handle place_array,
                       std::vector<float> fill) {
  const Inputs& images = nb::cast<const Inputs&>(tiles_.emplace_back(tiles));
  const Buffer places(place_array, 2);
  if (places.size(0) != images.samples || places.size(1) != 5 || fill.empty()) {
    throw std::invalid_argument("each tile needs a place, and the canvas a fill");
  }
  const Program& ops = tile_programs_.emplace_back(program.program(images.samples));
  for (const Input& image : images.all) {
    const auto place = [&](int k) { return int(places.number(image.sample, k)); };
    const int sample = int(places.index(image.sample, samples));
    const auto [entry, is_new] = mosaics_.try_emplace(sample, Mosaic{place(3), place(4), fill, {}});
    entry->second.tiles.push_back({&ops, image, place(1), place(2)});
    if (is_new) all.push_back({sample, &entry->second});
  }
}

void bind_program(nb::module_& module) {
  nb::class_<OpDescription>(module, "Op").def(nb::init<const std::string&, bool, bool, nb::dict>());
  nb::class_<ProgramDescription>(module, "Program")
      .def_static("into_batch", &into_batch)
      .def_static("into_images", &into_images)
      .def_static("into_views", &into_views);
  nb::class_<Inputs>(module, "Inputs")
      .def(nb::init<int>())
      .def("add_files", &Inputs::add_files)
      .def("add_deferred", &Inputs::add_deferred)
      .def("add_seek_indexes", &Inputs::add_seek_indexes)
      .def("add_pixels", &Inputs::add_pixels)
      .def("add_packed_pixels", &Inputs::add_packed_pixels)
      .def("add_tiles", &Inputs::add_tiles);
  module.def("execute", &run);
  module.def("probe", &probe_files);
  module.def("index_jpegs", &index_jpegs);
  module.attr("SEEK_INDEX_VERSION") = jpeg::kSeekIndexVersion;
}

}  // namespace feedline
