// Random chains of ops must give the same bytes windowed and fused as they do plainly.
// Inputs and outputs are allocated exactly, so the sanitizers see any step outside them.
#include "program.h"

#include <random>

#include "tests/check.h"

using namespace feedline;

namespace {

std::mt19937 generator(1);

int between(int low, int high) { return low + int(generator() % (high - low + 1)); }
int side() { return between(0, 5) ? between(1, 70) : between(71, 400); }

struct Recipe {
  std::string name;
  Args args;
};

Column box_taps() {
  const int radius = between(0, 30);
  return {std::vector<double>(radius + 1, 1.0 / (2 * radius + 1)), radius + 1};
}

Column random_matrix() {
  const double reach = between(0, 9) ? 0.02 : 1e12;
  Column matrix{{}, 6};
  for (int i = 0; i < 6; ++i)
    matrix.values.push_back(between(-99, 99) * reach * (i % 3 / 2 * 9 + 1));
  return matrix;
}

Recipe random_op(Shape in) {
  const auto one = [](double value) { return Column{{value}}; };
  const char* filters[] = {"nearest", "bilinear", "bicubic"};
  const char* borders[] = {"constant", "edge", "reflect", "symmetric"};
  Args args;
  args.columns = {{"top", one(between(-3, in.height / 2))},
                  {"left", one(between(-3, in.width / 2))},
                  {"height", one(between(0, 1) ? side() : in.height / 2 + 1)},
                  {"width", one(between(0, 1) ? side() : in.width / 2 + 1)},
                  {"antialias", one(between(0, 3))},
                  {"count", one(between(0, 1) * 2 + 1)},
                  {"fill", one(7)},
                  {"centre", one(3)},
                  {"gain", one(0.5)},
                  {"bias", one(1)},
                  {"range", {{0, 255}, 2}},
                  {"base", one(between(0, 3))},
                  {"factor", one(between(0, 20) / 10.0)},
                  {"constant", one(0)},
                  {"shift", one(between(-5, 5) / 10.0)},
                  {"threshold", one(99)},
                  {"amount", one(50)},
                  {"below", one(128)},
                  {"bits", one(between(0, 8))},
                  {"noise", one(between(0, 1))},
                  {"down", box_taps()},
                  {"across", box_taps()},
                  {"matrix", random_matrix()}};
  args.texts = {
      {"filter", filters[between(0, 2)]}, {"border", borders[between(0, 3)]}, {"dtype", "float16"}};
  const char* augmenting[] = {"Blend",        "Hue",      "Solarize", "Lift", "Posterize",
                              "AutoContrast", "Equalize", "Erase",    "Blur", "Warp"};
  if (!between(0, 2)) return {augmenting[between(0, 9)], args};
  const char* names[] = {"Crop",      "Crop",     "Resample", "Resample", "Mirror", "Flip",
                         "Transpose", "Channels", "Linear",   "ToBytes",  "Round"};
  return {names[between(0, in.type == Type::f32 ? 10 : 8)], args};
}

struct Pixels {
  Pixels(Shape shape, Dtype dtype, bool planar)
      : bytes(size_t(shape.height) * shape.width * shape.channels * size_of(dtype)) {
    const ptrdiff_t size = size_of(dtype), pixel = planar ? size : size * shape.channels;
    array = {bytes.data(),   dtype,
             shape.height,   shape.width,
             shape.channels, pixel * shape.width,
             pixel,          planar ? size * shape.height * shape.width : size};
  }

  std::vector<uint8_t> bytes;
  Array array;
};

void check_one_chain() {
  Shape shape{side(), side(), between(1, 4), Type::u8};
  Pixels in(shape, Dtype::u8, between(0, 1));
  for (uint8_t& byte : in.bytes) byte = uint8_t(generator());

  Program programs[2];
  for (int count = between(0, 5); count > 0; --count) {
    const Recipe recipe = random_op(shape);
    for (const bool optimised : {false, true}) {
      Args args = recipe.args;
      const bool fused = optimised && recipe.name != "Round";
      programs[optimised].instructions.push_back(
          {op_factories().at(recipe.name)(args), Column{{1}}, optimised, fused});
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
  CHECK(outs[0].bytes == outs[1].bytes);
}

}  // namespace

int main() {
  for (int chain = 0; chain < 1500; ++chain) check_one_chain();
}
