// Programs and their inputs, as Python builds them. Both keep the arrays that they point into.
#pragma once

#include <nanobind/nanobind.h>

#include <deque>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "bindings/buffers.h"
#include "deferred.h"
#include "program.h"

namespace feedline {

// An op's kind and parameters. Arrays are copied only in instruction(), which needs no GIL.
class OpDescription {
 public:
  OpDescription(const std::string& kind, bool windowed, bool fused, nanobind::dict parameters);
  Instruction instruction(int samples) const;

 private:
  const OpFactory* make_;
  bool windowed_, fused_;
  Args shared_;
  std::vector<std::pair<std::string, std::shared_ptr<Buffer>>> arrays_;
};

// Ops that end in exactly one of: views, a slot of a batch for each sample, an array for each.
struct ProgramDescription {
  // `slots` is how many samples are written to one array; by default, as many as it has room for.
  Program program(int samples, ptrdiff_t slots = 0) const;

  std::vector<OpDescription> ops;
  std::vector<ProgramDescription> views = {};
  std::shared_ptr<Buffer> batch = {}, batch_slots = {};
  std::vector<std::shared_ptr<Buffer>> images = {};
  std::vector<float> padding = {};  // Lets `images` be larger than what is written to them.
};

// Each method takes `rows`, the samples that its images belong to.
class Inputs {
 public:
  using Vector = nanobind::handle;  // A NumPy array of one axis.

  explicit Inputs(int samples) : samples(samples) {}
  Inputs(const Inputs&) = delete;

  void add_files(Vector rows, Vector buffer, Vector starts, Vector lengths);
  // `places` has a `Place` for each. The next three are a `PathTable`.
  void add_deferred(Vector rows, nanobind::handle places, nanobind::bytes root, Vector names,
                    Vector bounds, bool is_encoded, bool is_checked, double quick_seconds);
  // For the files that were added last.
  void add_seek_indexes(Vector buffer, Vector starts, Vector lengths);
  void add_pixels(Vector rows, nanobind::handle images, Vector picks);
  void add_packed_pixels(Vector rows, Vector buffer, Vector starts, nanobind::handle shapes,
                         bool floats);
  // Puts images on the canvases of mosaics. `places` has a row for each of the samples of `tiles`:
  // the sample here that it belongs to, its top and left, and the canvas's height and width.
  void add_tiles(const ProgramDescription& program, nanobind::object tiles, nanobind::handle places,
                 std::vector<float> fill);

  const int samples;
  std::vector<Input> all;

 private:
  std::vector<std::span<const uint8_t>> spans(Vector buffer, Vector starts, Vector lengths);

  std::deque<Buffer> held_;
  std::deque<DeferredImages> deferred_;
  std::vector<nanobind::object> tiles_;
  std::deque<Program> tile_programs_;
  std::map<int, Mosaic> mosaics_;
};

}  // namespace feedline
