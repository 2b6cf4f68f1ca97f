// Random chains of ops must give the same bytes windowed and fused as they do plainly.
// Inputs and outputs are allocated exactly, so the sanitizers see any step outside them.
#include "program.h"

#include "tests/check.h"
#include "tests/decoding.h"
#include "tests/random_ops.h"

using namespace feedline;
using namespace feedline::tests;

namespace {

struct Recipe {
  std::string name;
  Args args;
};

std::map<std::string, int> uses;

// Any registered op, so that a new one is tried as soon as random_args has its arguments.
Recipe random_op(Shape in) {
  std::vector<std::string> names = {"Crop", "Crop", "Crop", "Resample", "Resample", "Linear"};
  for (const auto& [name, factory] : op_factories()) {
    const bool takes_floats = name == "ToBytes" || name == "Round" || name == "Saturate";
    if (in.type == Type::f32 || !takes_floats) names.push_back(name);
  }
  const std::string name = names[between(0, names.size() - 1)];
  ++uses[name];
  return {name, random_args(in)};
}

void check_one_chain() {
  Shape shape{side(), side(), between(1, 4), Type::u8};
  Pixels in(shape, Dtype::u8, between(0, 1));
  for (uint8_t& byte : in.bytes) byte = uint8_t(generator());

  Program programs[2];
  std::string names;
  for (int count = between(0, 5); count > 0; --count) {
    const Recipe recipe = random_op(shape);
    names += " " + recipe.name;
    for (const bool optimised : {false, true}) {
      Args args = recipe.args;
      const bool fused = optimised && recipe.name != "Round";
      const bool windowed = optimised && recipe.name != "Standardize";  // As the planner has it.
      programs[optimised].instructions.push_back(
          {op_factories().at(recipe.name)(args), Column{{1}}, windowed, fused});
    }
    shape = programs[0].instructions.back().op->shape(shape, 0);
  }

  const auto dtype = Dtype(between(shape.type == Type::u8 ? 0 : 1, 5));
  const bool planar = between(0, 1);
  Pixels outs[2] = {{shape, dtype, planar}, {shape, dtype, planar}};
  const Input input{0, in.array};
  for (int k = 0; k < 2; ++k) {
    std::fill(outs[k].bytes.begin(), outs[k].bytes.end(), k);
    programs[k].outputs = {outs[k].array};
    programs[k].streaming = k;
    CHECK(execute(programs[k], {&input, 1}).empty());
  }
  if (outs[0].bytes != outs[1].bytes) std::fprintf(stderr, "the chain is%s\n", names.c_str());
  CHECK(outs[0].bytes == outs[1].bytes);
}

Instruction windowed(const std::string& name, Args args) {
  return {op_factories().at(name)(args), Column{{1}}, true, true};
}

Pixels random_pixels(Shape shape) {
  Pixels pixels(shape, Dtype::u8, between(0, 1));
  for (uint8_t& byte : pixels.bytes) byte = uint8_t(generator());
  return pixels;
}

void run_into(Program& program, const Input& input, const Pixels& out) {
  program.outputs = {out.array};
  CHECK(execute(program, {&input, 1}).empty());
}

// A larger output must hold the same image, and around it what a Crop would put there.
void check_padding() {
  const Shape shape{side(), side(), between(1, 4), Type::u8};
  const Shape room{shape.height + between(0, 40), shape.width + between(0, 40), shape.channels};
  const Pixels in = random_pixels(shape);
  Args args = random_args(shape);
  args.texts["border"] = "constant";
  args.columns["top"] = args.columns["left"] = {{0}};
  args.columns["height"] = {{double(room.height)}};
  args.columns["width"] = {{double(room.width)}};
  args.columns["fill"] = {{7, 200}, 2};

  Program cropping, padding;
  cropping.instructions.push_back(windowed("Crop", args));
  padding.padding = {7, 200};
  padding.streaming = true;
  const auto dtype = Dtype(between(0, 5));
  const bool planar = between(0, 1);
  const Pixels expected(room, dtype, planar), found(room, dtype, planar);
  run_into(cropping, {0, in.array}, expected);
  run_into(padding, {0, in.array}, found);
  CHECK(found.bytes == expected.bytes);
}

// Ops on a mosaic must give what they give on a canvas that was first made whole.
void check_mosaic() {
  const Shape shape{side(), side(), between(1, 4), Type::u8};
  const int y = between(0, shape.height), x = between(0, shape.width);
  Mosaic mosaic{shape.height, shape.width, {114}, {}};
  std::vector<Pixels> images;
  images.reserve(4);
  Program resizes[4];
  for (int corner = 0; corner < 4; ++corner) {
    const Shape stored{side(), side(), shape.channels, Type::u8};
    resizes[corner].instructions.push_back(windowed("Resample", random_args(stored)));
    const Shape tile = resizes[corner].instructions[0].op->shape(stored, 0);
    const Input input{0, images.emplace_back(random_pixels(stored)).array};
    mosaic.tiles.push_back({&resizes[corner], input, corner < 2 ? y - tile.height : y,
                            corner % 2 ? x : x - tile.width});
  }
  Program nothing, crop;
  const Pixels canvas(shape, Dtype::u8, true);
  run_into(nothing, {0, &mosaic}, canvas);

  crop.instructions.push_back(windowed("Crop", random_args(shape)));
  const Shape window = crop.instructions[0].op->shape(shape, 0);
  const Pixels expected(window, Dtype::u8, false), found(window, Dtype::u8, false);
  run_into(crop, {0, canvas.array}, expected);
  run_into(crop, {0, &mosaic}, found);
  CHECK(found.bytes == expected.bytes);
}

// A JPEG of reduced size, through crops and turns into a resize of which only a part is kept.
void check_draft(const File& file) {
  const char* const between_them[] = {"Crop", "Crop", "Mirror", "Flip", "Transpose", "Linear"};
  std::vector<std::string> names = {"Draft"};
  for (int count = between(0, 4); count > 0; --count) names.push_back(between_them[between(0, 5)]);
  names.insert(names.end(), {between(0, 2) ? "Resample" : "Interpolate", "Crop"});

  Shape shape = probe(file)->shape;
  Program programs[2];
  for (const std::string& name : names) {
    Args args = random_args(shape);
    const int factor = between(1, 12);
    const auto choose = [&](const char* start, const char* length, int size) {
      const int from = between(0, size / 3);
      args.columns[start] = {{double(from)}};
      args.columns[length] = {{double(name == "Crop" ? between((size - from + 1) / 2, size - from)
                                                     : std::max(size / factor, 1))}};
    };
    choose("top", "height", shape.height);
    choose("left", "width", shape.width);
    for (Program& program : programs) program.instructions.push_back(windowed(name, args));
    programs[0].instructions.back().windowed = programs[0].instructions.back().fused = false;
    shape = programs[0].instructions.back().op->shape(shape, 0);
  }
  const Pixels expected(shape, Dtype::f32, false), found(shape, Dtype::f32, false);
  run_into(programs[0], {0, std::span(file)}, expected);
  run_into(programs[1], {0, std::span(file)}, found);
  CHECK(found.bytes == expected.bytes);
}

}  // namespace

// Takes the same folder of JPEGs as jpeg_test.
int main(int count, char** arguments) {
  CHECK(count == 2);
  for (const File& file : files_in(arguments[1])) {
    for (int trial = 0; trial < 5; ++trial) check_draft(file);
  }
  for (int chain = 0; chain < 2000; ++chain) check_one_chain();
  for (int trial = 0; trial < 200; ++trial) {
    check_padding();
    check_mosaic();
  }
  for (const auto& [name, factory] : op_factories()) CHECK(uses[name] >= 10);
}
