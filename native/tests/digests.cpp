// Prints a digest of what each part of the core makes of seeded input: digests FOLDER_OF_JPEGS.
// The lines must be the same for every level, compiler and processor. Further arguments keep only
// the lines that contain one of them. The word "truncate" rounds floats towards zero instead,
// to show that a last bit is noticed.
#include <cfenv>
#include <cmath>
#include <filesystem>
#include <fstream>

#include "jpeg/decoder.h"
#include "jpeg/header.h"
#include "kernels/mix.h"
#include "program.h"
#include "records/crc32c.h"
#include "simd.h"
#include "simd/levels.h"
#include "tests/check.h"
#include "tests/random_ops.h"

using namespace feedline;
using namespace feedline::tests;

namespace {

using File = std::vector<uint8_t>;

constexpr int kRounds = 40;
constexpr std::pair<Dtype, const char*> kDtypes[] = {
    {Dtype::u8, "uint8"},    {Dtype::f16, "float16"}, {Dtype::bf16, "bfloat16"},
    {Dtype::f32, "float32"}, {Dtype::f64, "float64"}, {Dtype::i64, "int64"}};

std::vector<std::string> wanted_words;

// One line of the output. Each starts the generator anew, so a difference stays in its own line.
class Line {
 public:
  explicit Line(std::string name) : name_(std::move(name)) { generator.seed(1); }
  ~Line() {
    if (wanted()) std::printf("%016llx %s\n", (unsigned long long)hash_, name_.c_str());
  }

  bool wanted() const {
    const auto is_in_name = [&](const std::string& word) { return name_.find(word) != name_.npos; };
    return wanted_words.empty() || std::ranges::any_of(wanted_words, is_in_name);
  }

  void add(uint64_t value) {
    hash_ = (hash_ ^ value) * 0x9E3779B97F4A7C15;
    hash_ ^= hash_ >> 32;
  }

  // All NaNs count as one, since processors give them different signs.
  void add(std::span<const uint8_t> bytes, Dtype dtype = Dtype::u8) {
    constexpr uint64_t kInfinity[] = {UINT64_MAX, 0x7C00,         0x7F80,
                                      0x7F800000, 0x7FFull << 52, UINT64_MAX};
    const int size = size_of(dtype);
    for (size_t at = 0; at < bytes.size(); at += size) {
      uint64_t bits = 0;
      for (int i = 0; i < size; ++i) bits |= uint64_t(bytes[at + i]) << 8 * i;
      add((bits & ~(1ull << (8 * size - 1))) > kInfinity[int(dtype)] ? UINT64_MAX : bits);
    }
  }

  template <class V>
  void add_lanes(V vector, Dtype dtype = Dtype::u8) {
    add({reinterpret_cast<const uint8_t*>(&vector), sizeof vector}, dtype);
  }

 private:
  std::string name_;
  uint64_t hash_ = 1;
};

enum class Values { bytes, floats, wild };
constexpr std::pair<Values, const char*> kValues[] = {
    {Values::bytes, "bytes"}, {Values::floats, "floats"}, {Values::wild, "extreme floats"}};

float random_float(Values values) {
  constexpr float kExtremes[] = {NAN,   INFINITY, 3e38f,    1e20f, 0x1p31f, 0x1.fffffep30f,
                                 65520, 65519,    0x1p-25f, 3e-6f, 1e-40f,  0};
  if (values == Values::floats || between(0, 40)) return float(between(-9000, 270000)) * 0x1p-10f;
  const float extreme = kExtremes[between(0, int(std::size(kExtremes)) - 1)];
  return between(0, 1) ? extreme : -extreme;
}

Pixels random_pixels(Shape shape, Values values) {
  Pixels pixels(shape, values == Values::bytes ? Dtype::u8 : Dtype::f32, between(0, 1));
  for (size_t at = 0; at < pixels.bytes.size(); at += size_of(shape.type)) {
    if (values == Values::bytes) {
      pixels.bytes[at] = uint8_t(generator());
    } else {
      simd::store(&pixels.bytes[at], random_float(values));
    }
  }
  return pixels;
}

Shape random_shape(Values values, int channels) {
  return {between(1, 60), side(), channels, values == Values::bytes ? Type::u8 : Type::f32};
}

// Runs a chain of ops, windowed and fused, into the given dtype or else the chain's own.
void run(Line& line, Shape shape, Values values, const std::vector<std::string>& names,
         std::optional<Dtype> dtype = {}) {
  const Pixels in = random_pixels(shape, values);
  Program program;
  for (const std::string& name : names) {
    Args args = random_args(shape);
    if (name == "Resample" && !between(0, 3)) args.texts["filter"] = "area";
    const auto& op = program.instructions.emplace_back(
        Instruction{op_factories().at(name)(args), Column{{1}}, true, name != "Round"});
    shape = op.op->shape(shape, 0);
  }
  Pixels out(shape, dtype.value_or(shape.type == Type::u8 ? Dtype::u8 : Dtype::f32), between(0, 1));
  program.outputs = {out.array};
  program.streaming = between(0, 1);
  const Input input{0, in.array};
  CHECK(execute(program, {&input, 1}).empty());
  line.add(out.bytes, out.array.dtype);
}

void digest_ops(Values values, const std::string& on) {
  for (const auto& [name, make] : op_factories()) {
    const bool needs_floats = name == "Round" || name == "Saturate" || name == "ToBytes";
    if (needs_floats && values == Values::bytes) continue;
    Line line(name + on);
    for (int round = 0; round < kRounds && line.wanted(); ++round) {
      const int channels = round % 2 || name == "Saturate" ? 3 : between(1, 5);
      run(line, random_shape(values, channels), values, {name});
    }
  }
}

void digest_outputs(Values values, const std::string& on) {
  const std::vector<std::string> chains[] = {
      {}, {"Crop", "Resample", "Mirror"}, {"Resample", "Crop", "Mirror", "Linear", "Linear"}};
  for (const auto& [dtype, name] : kDtypes) {
    if (dtype == Dtype::u8 && values != Values::bytes) continue;
    Line line(std::string("writing ") + name + on);
    for (int round = 0; round < kRounds && line.wanted(); ++round) {
      const int channels = between(0, 1) ? 3 : between(1, 4);
      run(line, random_shape(values, channels), values,
          chains[round % (dtype == Dtype::u8 ? 2 : 3)], dtype);
    }
  }
}

// Resized RGB as training batches hold it: normalised floats in whole cache lines, which are
// streamed, with or without padding.
void digest_batches() {
  alignas(64) static uint8_t batch[288 * 288 * 3 * sizeof(float)];
  Line line("streaming batches");
  for (int round = 0; round < 2 * kRounds && line.wanted(); ++round) {
    const bool padded = round % 16 == 0;
    const Shape made{between(1, 12), 32 * between(1, 3), 3, Type::u8};
    const auto scaled = [&](int size) { return 1 + size * between(4, round % 4 ? 24 : 99) / 8; };
    const Shape shape{round % 5 ? scaled(made.height) : made.height, scaled(made.width), 3,
                      Type::u8};
    const Pixels in = random_pixels(shape, Values::bytes);
    Program program;
    for (const std::string name : {"Resample", "Mirror", "Linear"}) {
      Args args = random_args(shape);
      args.columns["height"] = {{double(made.height)}};
      args.columns["width"] = {{double(made.width)}};
      if (round % 3) args.texts["filter"] = "bilinear";
      const double used = name != "Mirror" || between(0, 1);
      program.instructions.push_back({op_factories().at(name)(args), Column{{used}}, true, true});
    }
    Pixels out(padded ? Shape{288, 288, 3} : made, Dtype::f32, between(0, 1));
    out.array.data = batch;
    program.outputs = {out.array};
    program.streaming = true;
    if (padded) program.padding = {1, 2, 3};
    const Input input{0, in.array};
    CHECK(execute(program, {&input, 1}).empty());
    line.add({batch, out.bytes.size()}, Dtype::f32);
  }
}

// The horizontal resize has a kernel for each range of reductions.
void digest_reductions() {
  Line line("reductions");
  Scratch scratch;
  for (int width = 8; width < 1400 && line.wanted(); width += 1 + width / 50) {
    const Image in = scratch.image({5, width, 1});
    std::generate_n(in.data, in.plane_stride, [] { return uint8_t(generator()); });
    for (const Filter filter : {Filter::bilinear, Filter::bicubic}) {
      const Image out = resize_across(in, Taps({width, 70, filter, true}, {0, 70}), scratch);
      for (int y = 0; y < 5; ++y) line.add({out.row(0, y), 70});
    }
  }
}

void digest_mixing() {
  for (const auto& [dtype, name] : std::span(kDtypes).first(5)) {
    Line line(std::string("mixing ") + name);
    std::vector<Pixels> images;
    for (int i = 0; i < 3; ++i) {
      for (uint8_t& byte : images.emplace_back(Shape{3, 5, 999}, dtype, false).bytes) {
        byte = uint8_t(generator());
      }
    }
    const Array arrays[] = {images[0].array, images[1].array, images[2].array};
    const int partners[] = {1, 2, 0};
    mix(arrays, partners, 0.37);
    for (const Pixels& image : images) line.add(image.bytes, dtype);
  }
}

// The vector layer on values that images seldom reach: any bits, and the ends of each range.
void digest_vectors() {
  using namespace simd;
  const auto random_bits = [] {
    constexpr uint16_t kEnds[] = {0, 1, 255, 256, 0x7FFF, 0x8000, 0xFFFF};
    u16x16 bits;
    for (int i = 0; i < 16; ++i) bits[i] = between(0, 1) ? generator() : kEnds[between(0, 6)];
    return bits;
  };
  Line line("vector operations"), rounded("vector operations that give float16");
  for (int round = 0; round < 1 << 13; ++round) {
    const u16x16 a = random_bits(), b = random_bits();
    line.add_lanes(pick((u8x32)a, (u8x32)b & 0x8F));
    line.add_lanes(dot_pairs((i16x16)a, (i16x16)b));
    line.add_lanes(narrow((i32x8)a, (i32x8)b));
    line.add_lanes(narrow((i16x16)a, (i16x16)b));
    line.add_lanes(upper_halves((i32x8)a, (i32x8)b));
    line.add_lanes(magnitude((i16x16)a));
    line.add_lanes(scale((i16x16)a, std::max<int16_t>(b[0], -INT16_MAX)));
    line.add_lanes(to_ints((f32x8)a));
    rounded.add_lanes(to_float16((f32x8)a), Dtype::f16);
    line.add_lanes(to_bfloat16((f32x8)a), Dtype::bf16);
    line.add(top_bits((u8x32)a));
    u8x32 one_bit = {};
    one_bit[round % 32] = uint8_t(1 << round / 32 % 9);
    line.add(any((u64x4)one_bit));
    // Every float16, and the ties between neighbouring ones.
    const f32x8 halves = from_float16(u16x8{0, 1, 2, 3, 4, 5, 6, 7} + uint16_t(8 * round));
    line.add_lanes(halves, Dtype::f32);
    rounded.add_lanes(to_float16((f32x8)((u32x8)halves + 0x1000)), Dtype::f16);
  }
}

void digest_checksums() {
  const uint8_t digits[] = "123456789";
  CHECK(records::crc32c({digits, 9}) == 0xE3069283);
  Line line("CRC-32C");
  File bytes(20000);
  for (uint8_t& byte : bytes) byte = uint8_t(generator());
  for (size_t size = 0; size + 8 < bytes.size(); size += 1 + size / 50) {
    line.add(records::crc32c({&bytes[size % 8], size}, uint32_t(size)));
  }
}

// Decodes the whole file and some windows of it. Returns how many were declined.
int decode(Line& line, jpeg::Decoder& decoder, const File& file, const File& index,
           int halvings = 0) {
  const jpeg::Info info = jpeg::probe(file).value();
  const int height = ((info.height - 1) >> halvings) + 1,
            width = ((info.width - 1) >> halvings) + 1;
  std::vector<jpeg::Job> jobs{{file, {0, 0, height, width}, index, halvings}};
  while (jobs.size() < 6) {
    const int top = between(0, height - 1), left = between(0, width - 1);
    jobs.push_back(
        {file, {top, left, between(1, height - top), between(1, width - left)}, index, halvings});
  }
  std::vector<File> pixels(jobs.size());
  for (size_t job = 0; job < jobs.size(); ++job) {
    const std::optional<jpeg::Planes> planes = decoder.decode(jobs[job]);
    for (int c = 0; planes && c < planes->channels; ++c) {
      for (int y = 0; y < jobs[job].window.height; ++y) {
        const uint8_t* row = planes->data + c * planes->plane_stride + y * planes->row_stride;
        pixels[job].insert(pixels[job].end(), row, row + jobs[job].window.width);
      }
    }
  }
  for (const File& window : pixels) line.add(window.size()), line.add(window);
  return int(std::ranges::count(pixels, File{}));
}

void digest_jpeg(const std::filesystem::path& path, jpeg::Decoder& decoder) {
  std::ifstream stream(path, std::ios::binary);
  File file(std::istreambuf_iterator<char>(stream), {});
  Line line(path.filename().string());
  if (!line.wanted()) return;
  const File index = decoder.index(file, 1 << 20);
  CHECK(index.empty() == jpeg::parse_header(file)->progressive);
  line.add(index);
  CHECK(decode(line, decoder, file, {}) == 0);
  CHECK(decode(line, decoder, file, index) == 0);
  for (int halvings = 1; halvings <= jpeg::kMostHalvings; ++halvings) {
    decode(line, decoder, file, {}, halvings);
  }
  // Every level must also leave the same damaged files to Pillow.
  for (int flips = 0; flips < 3; ++flips) {
    const int back = between(3, int(file.size()) / 2);
    file[file.size() - back] ^= 1 << between(0, 7);
    if (jpeg::probe(file)) decode(line, decoder, file, {});
  }
}

}  // namespace

int main(int count, char** arguments) {
  CHECK(count >= 2);
  wanted_words.assign(arguments + 2, arguments + count);
  if (std::erase(wanted_words, "truncate")) CHECK(std::fesetround(FE_TOWARDZERO) == 0);
  std::fprintf(stderr, "this processor's level: %s\n", simd::best_level());
  digest_vectors();
  digest_checksums();
  digest_reductions();
  digest_mixing();
  digest_batches();
  for (const auto& [values, name] : kValues) {
    digest_ops(values, std::string(" on ") + name);
    digest_outputs(values, std::string(" from ") + name);
  }
  std::vector<std::filesystem::path> paths(std::filesystem::directory_iterator(arguments[1]), {});
  CHECK(!paths.empty());
  std::ranges::sort(paths);
  jpeg::Decoder decoder;
  for (const std::filesystem::path& path : paths) digest_jpeg(path, decoder);
}
