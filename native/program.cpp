#include "program.h"

#include <stdexcept>

#include "jpeg/decoder.h"
#include "kernels/read.h"
#include "simd.h"

namespace feedline {
namespace {

// One sample's way through a program: which part of each op's output is wanted.
class Runner {
 public:
  explicit Runner(const Program& program) : program_(program) {}

  // Starts on a sample, and returns the part of its input that is read.
  Rect trace(int sample, Shape in) {
    sample_ = sample;
    wanted_.clear();
    return trace(program_, 0, in);
  }

  void run(Image image, Scratch& scratch) {
    next_ = 0;
    run(program_, std::move(image), scratch);
  }

 private:
  // Shapes flow down the recursion, and the wanted parts flow back up.
  Rect trace(const Program& program, size_t position, Shape in) {
    if (in.whole().empty()) throw std::invalid_argument("an op gave an image without pixels");
    if (position == program.instructions.size()) {
      Rect all_views;
      for (const Program& view : program.views) all_views = hull(all_views, trace(view, 0, in));
      return program.views.empty() ? in.whole() : all_views;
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

  void run(const Program& program, Image image, Scratch& scratch) {
    Shape shape = image.shape;
    Rect region = image.region;
    Pass pass(std::move(image));
    const auto settle = [&] {
      if (pass.pending()) pass = Pass(pass.finish(shape, region, scratch));
    };
    for (const Instruction& instruction : program.instructions) {
      if (!instruction.when.number(sample_)) continue;
      const Op& op = *instruction.op;
      const Rect wanted = wanted_[next_++], needed = op.needs(shape, wanted, sample_);
      const auto joins = [&] {
        return instruction.fused && op.joins(pass, shape, wanted, sample_);
      };
      if (needed != region || !joins()) {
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
    if (program.views.empty()) {
      return pass.write(program.outputs.at(sample_), program.streaming, scratch);
    }
    settle();
    for (const Program& view : program.views) run(view, pass.image, scratch);
  }

  const Program& program_;
  int sample_ = 0;
  std::vector<Rect> wanted_;  // For each op that runs, in running order.
  size_t next_ = 0;
};

jpeg::Decoder& own_decoder() {
  thread_local jpeg::Decoder decoder;
  return decoder;
}

}  // namespace

std::vector<uint8_t> index_jpeg(std::span<const uint8_t> file, size_t limit) {
  return own_decoder().index(file, limit);
}

std::vector<int> execute(const Program& program, std::span<const Input> inputs) {
  thread_local Scratch scratch;

  Runner runner(program);
  std::vector<int> declined, samples;
  std::vector<jpeg::Job> jobs;
  std::vector<Shape> shapes;
  for (const Input& input : inputs) {
    if (const auto* pixels = std::get_if<Array>(&input.image)) {
      if (&input != &inputs.back()) prefetch_start(std::get_if<Array>(&(&input + 1)->image));
      runner.run(read(*pixels, runner.trace(input.sample, shape_of(*pixels)), scratch), scratch);
      continue;
    }
    const auto file = std::get<std::span<const uint8_t>>(input.image);
    if (const auto info = jpeg::probe(file)) {
      shapes.push_back({info->height, info->width, info->channels, Type::u8});
      jobs.push_back({file, runner.trace(input.sample, shapes.back()), input.seek_index});
      samples.push_back(input.sample);
    } else {
      declined.push_back(input.sample);
    }
  }

  if (!jobs.empty()) {
    own_decoder().decode(jobs, [&](size_t job, const jpeg::Planes* planes) {
      if (!planes) return declined.push_back(samples[job]);
      const Rect window = runner.trace(samples[job], shapes[job]);
      runner.run({shapes[job], window, planes->data, planes->row_stride, planes->plane_stride, {}},
                 scratch);
    });
  }
  simd::finish_streaming();
  scratch.trim();
  return declined;
}

}  // namespace feedline
