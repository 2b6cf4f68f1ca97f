#include "program.h"

#include <optional>
#include <stdexcept>

#include "jpeg/decoder.h"
#include "kernels/alpha.h"
#include "kernels/read.h"
#include "simd.h"

namespace feedline {
namespace {

// A JPEG's window of more pixels than this would leave the cache before it is resized.
constexpr int64_t kMostWithoutStrips = 1 << 20;

jpeg::Decoder& own_decoder() {
  thread_local jpeg::Decoder decoder;
  return decoder;
}

// One sample's way through a program: which part of each op's output is wanted.
class Runner {
 public:
  explicit Runner(const Program& program) : program_(program) {}

  const Program& program() const { return program_; }

  // Starts on a sample, and returns the part of its input that is read. By default all of the
  // result is made.
  Rect trace(int sample, Shape in, std::optional<Rect> part = {}) {
    sample_ = sample;
    part_ = part;
    wanted_.clear();
    return trace(program_, 0, in);
  }

  // The result goes to `out`, or else to the program's own output.
  void run(Image image, Scratch& scratch, const Array* out = nullptr) {
    next_ = 0;
    out_ = out;
    run(program_, std::move(image), scratch);
  }

  // A resize that can take its rows as a decoder makes them.
  struct EarlyResize {
    size_t position, place;  // Among the instructions, and among those that run.
    Shape in;
    Taps taps;
  };

  std::optional<EarlyResize> early_resize(Shape shape) const {
    for (size_t position = 0, place = 0; position < program_.instructions.size(); ++position) {
      const Instruction& instruction = program_.instructions[position];
      if (!instruction.when.number(sample_)) continue;
      if (!instruction.windowed) break;
      const Op& op = *instruction.op;
      if (auto taps = op.taps_across(shape, wanted_[place], sample_)) {
        return EarlyResize{position, place, shape, std::move(*taps)};
      }
      if (!op.keeps_rows(shape, wanted_[place++], sample_)) break;
      shape = op.shape(shape, sample_);
    }
    return {};
  }

  // As decoding and then `run`, but each strip of rows is resized across while it is in the cache.
  // False if the file was declined.
  bool run_in_strips(const jpeg::Job& job, Shape shape, const EarlyResize& resize,
                     Scratch& scratch) {
    const Op& resizer = *program_.instructions[resize.position].op;
    Shape narrow = resize.in;
    narrow.width = resizer.shape(resize.in, sample_).width;
    narrow.reduction.left = narrow.reduction.right = 0;
    const Rect needed = resizer.needs(narrow, wanted_[resize.place], sample_);
    std::optional<Image> all;  // Made only once the file has proved to hold its pixels.

    const auto receive = [&](const jpeg::Planes& rows, int top, int height) {
      if (!all) all = scratch.image(narrow, needed);
      const auto part_of = [&](Rect whole) {
        return Rect{whole.top + top, whole.left, height, whole.width};
      };
      Image strip{shape, part_of(job.window), rows.data, rows.row_stride, rows.plane_stride, {}};
      const Rect* wanted = wanted_.data();
      for (const Instruction& instruction :
           std::span(program_.instructions).first(resize.position)) {
        if (!instruction.when.number(sample_)) continue;
        strip = instruction.op->apply(strip, part_of(*wanted++), sample_, scratch);
      }
      strip = resize_across(strip, resize.taps, scratch);
      for (int c = 0; c < narrow.channels; ++c) {
        for (int y = 0; y < height; ++y) {
          std::copy_n(strip.row(c, y), needed.width, all->row(c, needed.top + top + y));
        }
      }
    };
    if (!own_decoder().decode_in_strips(job, receive)) return false;
    next_ = resize.place;
    out_ = nullptr;
    run(program_, std::move(all).value(), scratch, resize.position);
    return true;
  }

 private:
  // Shapes flow down the recursion, and the wanted parts flow back up.
  Rect trace(const Program& program, size_t position, Shape in) {
    if (in.whole().empty()) throw std::invalid_argument("an op gave an image without pixels");
    if (position == program.instructions.size()) {
      Rect all_views;
      for (const Program& view : program.views) all_views = hull(all_views, trace(view, 0, in));
      return program.views.empty() ? part_.value_or(in.whole()) : all_views;
    }
    const Instruction& instruction = program.instructions[position];
    if (!instruction.when.number(sample_)) return trace(program, position + 1, in);

    const size_t place = wanted_.size();
    wanted_.emplace_back();
    const Shape out = instruction.op->shape(in, sample_);
    const Rect later = trace(program, position + 1, out);
    const Rect wanted = wanted_[place] = instruction.windowed ? later : out.whole();
    const Rect needed = instruction.op->needs(in, wanted, sample_);
    return instruction.windowed ? needed : in.whole();
  }

  void run(const Program& program, Image image, Scratch& scratch, size_t position = 0) {
    Shape shape = image.shape;
    Rect region = image.region;
    Pass pass(std::move(image));
    const auto settle = [&] {
      if (pass.pending()) pass = Pass(pass.finish(shape, region, scratch));
      // Two mirrors leave nothing pending, though a crop between them has moved the window.
      pass.image.shape = shape;
      pass.image.region = region;
    };
    for (const Instruction& instruction : std::span(program.instructions).subspan(position)) {
      if (!instruction.when.number(sample_)) continue;
      const Op& op = *instruction.op;
      const Rect wanted = wanted_[next_++], needed = op.needs(shape, wanted, sample_);
      const auto joins = [&] {
        return instruction.fused && op.joins(pass, shape, wanted, sample_);
      };
      if (needed != region || !joins() || !pass.pending()) {
        settle();
        pass.image = pass.image.cut(needed);
      }
      if (joins()) {
        op.defer(pass, wanted, sample_, scratch);
      } else {
        pass.image = op.apply(pass.image, wanted, sample_, scratch).cut(wanted);
      }
      shape = op.shape(shape, sample_);
      region = wanted;
    }
    if (out_) {
      if (region != part_) {
        settle();
        pass.image = pass.image.cut(*part_);
      }
      return pass.write(*out_, false, scratch);
    }
    if (program.views.empty()) {
      return pass.write(program.outputs.at(sample_), program.streaming, scratch, program.padding);
    }
    settle();
    for (const Program& view : program.views) run(view, pass.image, scratch);
  }

  const Program& program_;
  int sample_ = 0;
  std::optional<Rect> part_;
  const Array* out_ = nullptr;
  std::vector<Rect> wanted_;  // For each op that runs, in running order.
  size_t next_ = 0;
};

// How often a JPEG may be halved while it is decoded. In each view, the first op that does not pass
// a reduction on decides.
int most_halvings(const Program& program, int sample, Shape shape, bool allowed = false) {
  for (const Instruction& instruction : program.instructions) {
    if (!instruction.when.number(sample)) continue;
    const Op& op = *instruction.op;
    if (const auto most = op.most_halvings(shape, sample)) {
      return allowed ? std::min(*most, jpeg::kMostHalvings) : 0;
    }
    allowed |= op.allows_draft();
    shape = op.shape(shape, sample);
  }
  int most = program.views.empty() ? 0 : jpeg::kMostHalvings;
  for (const Program& view : program.views) {
    most = std::min(most, most_halvings(view, sample, shape, allowed));
  }
  return most;
}

// The shape in which an input enters a program. Empty for a file that no decoder takes.
std::optional<Shape> loaded_shape(const Program& program, const Input& input) {
  if (const auto* pixels = std::get_if<Array>(&input.image)) return shape_of(*pixels);
  auto info = probe(std::get<std::span<const uint8_t>>(input.image));
  if (!info) return {};
  if (info->shape.channels % 2 == 0) --info->shape.channels;  // Its alpha is blended.
  return info->shape.reduced(info->is_jpeg ? most_halvings(program, input.sample, info->shape) : 0);
}

// A window of an input that has this shape. It lasts until the next call, and is empty if the
// decoder declined the file.
std::optional<Image> load(const Input& input, Shape shape, Rect window, Scratch& scratch) {
  if (const auto* pixels = std::get_if<Array>(&input.image)) return read(*pixels, window, scratch);
  const auto file = std::get<std::span<const uint8_t>>(input.image);
  if (const auto header = png::parse_header(file)) {
    const auto pixels = own_png_decoder().shown(*header, window);
    return pixels ? read(on_white(*pixels, window), window, scratch) : std::optional<Image>();
  }
  if (const auto header = webp::parse_header(file)) {
    if (!header->frame.empty()) return own_webp_decoder().lossy(*header, window, scratch);
    const auto pixels = own_webp_decoder().by_library(*header, window);
    return pixels ? read(on_white(*pixels, window), window, scratch) : std::optional<Image>();
  }
  const auto planes =
      own_decoder().decode({file, window, input.seek_index, shape.reduction.halvings});
  if (!planes) return {};
  return Image{shape, window, planes->data, planes->row_stride, planes->plane_stride, {}};
}

Shape shape_after(const Program& program, int sample, Shape shape) {
  for (const Instruction& instruction : program.instructions) {
    if (instruction.when.number(sample)) shape = instruction.op->shape(shape, sample);
  }
  return shape;
}

Image filled(Shape shape, Rect region, std::span<const float> fill, Scratch& scratch) {
  const Image image = scratch.image(shape, region);
  with_type(shape.type, [&]<class T>(T) {
    for (int c = 0; c < shape.channels; ++c) {
      std::fill_n(image.row<T>(c, region.top), image.plane_stride / sizeof(T),
                  T(fill[std::min<size_t>(c, fill.size() - 1)]));
    }
  });
  return image;
}

Array as_array(const Image& image) {
  const Dtype dtype = image.shape.type == Type::u8 ? Dtype::u8 : Dtype::f32;
  return {image.data,           dtype,
          image.region.height,  image.region.width,
          image.shape.channels, image.row_stride,
          size_of(dtype),       image.plane_stride};
}

// Makes the part of the canvas that `runner` reads, and runs it. False if a file was declined.
bool run_mosaic(Runner& runner, int sample, const Mosaic& mosaic, Scratch& scratch) {
  Shape shape{mosaic.height, mosaic.width};
  std::vector<Shape> stored;
  std::vector<Rect> places;
  for (const auto& [program, input, top, left] : mosaic.tiles) {
    const auto own = loaded_shape(*program, input);
    if (!own) return false;
    const Shape result = shape_after(*program, input.sample, stored.emplace_back(*own));
    places.push_back(result.whole().moved(top, left));
    shape.channels = result.channels;
    if (result.type == Type::f32) shape.type = Type::f32;
  }
  const Image canvas = filled(shape, runner.trace(sample, shape), mosaic.fill, scratch);

  for (size_t i = 0; i < places.size(); ++i) {
    const auto& [program, input, top, left] = mosaic.tiles[i];
    const Rect shown = intersection(places[i], canvas.region);
    if (shown.empty()) continue;
    Runner tile(*program);
    const Rect window = tile.trace(input.sample, stored[i], shown.moved(-top, -left));
    std::optional<Image> image = load(input, stored[i], window, scratch);
    if (!image) return false;
    const Array out = as_array(canvas.cut(shown));
    tile.run(std::move(*image), scratch, &out);
  }
  runner.run(canvas, scratch);
  return true;
}

// False if a file was declined.
bool run_input(Runner& runner, const Input& input, Scratch& scratch) {
  if (input.reader) {
    const size_t size = input.reader->record_size(input.number);
    const Image record = scratch.image({1, int(size), 1});  // One row of bytes.
    const auto image = input.reader->read(input.number, {record.data, size});
    return image && run_input(runner, {input.sample, *image, input.seek_index}, scratch);
  }
  if (const auto* mosaic = std::get_if<const Mosaic*>(&input.image)) {
    return run_mosaic(runner, input.sample, **mosaic, scratch);
  }
  const std::optional<Shape> shape = loaded_shape(runner.program(), input);
  if (!shape) return false;
  const Rect window = runner.trace(input.sample, *shape);
  const auto* file = std::get_if<std::span<const uint8_t>>(&input.image);
  if (file && int64_t{window.height} * window.width > kMostWithoutStrips && jpeg::probe(*file)) {
    if (const auto resize = runner.early_resize(*shape)) {
      const jpeg::Job job{*file, window, input.seek_index, shape->reduction.halvings};
      return runner.run_in_strips(job, *shape, *resize, scratch);
    }
  }
  std::optional<Image> image = load(input, *shape, window, scratch);
  if (image) runner.run(std::move(*image), scratch);
  return image.has_value();
}

}  // namespace

std::optional<FileInfo> probe(std::span<const uint8_t> file) {
  if (const auto info = jpeg::probe(file)) {
    return FileInfo{{info->height, info->width, info->channels}, info->orientation, true};
  }
  if (const auto header = webp::parse_header(file)) {
    return FileInfo{{header->height, header->width, header->channels()}, header->orientation};
  }
  const auto header = png::parse_header(file);
  if (!header || !header->is_plain()) return {};
  return FileInfo{{header->height, header->width, header->shown_channels()}};
}

png::Decoder& own_png_decoder() {
  thread_local png::Decoder decoder;
  return decoder;
}

webp::Decoder& own_webp_decoder() {
  thread_local webp::Decoder decoder;
  return decoder;
}

std::vector<uint8_t> index_jpeg(std::span<const uint8_t> file, size_t limit) {
  return own_decoder().index(file, limit);
}

std::vector<int> execute(const Program& program, std::span<const Input> inputs) {
  thread_local Scratch scratch;

  Runner runner(program);
  std::vector<int> declined;
  for (const Input& input : inputs) {
    if (&input != &inputs.back()) prefetch_start(std::get_if<Array>(&(&input + 1)->image));
    if (!run_input(runner, input, scratch)) declined.push_back(input.sample);
  }
  own_decoder().trim();
  own_png_decoder().trim();
  own_webp_decoder().trim();
  simd::finish_streaming();
  scratch.trim();
  return declined;
}

}  // namespace feedline
