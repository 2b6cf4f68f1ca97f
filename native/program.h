// Runs a slice of samples: each is decoded and taken through all its ops while it is in cache.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <variant>
#include <vector>

#include "array.h"
#include "op.h"
#include "png/decoder.h"
#include "webp/decoder.h"

namespace feedline {

struct Instruction {
  std::unique_ptr<Op> op;
  Column when;            // Samples with zero here skip the op.
  bool windowed = false;  // Compute only the part that later ops read.
  bool fused = false;     // Run inside the pass that writes the output.
};

// A chain of ops that ends in one output for each sample, or forks into views.
struct Program {
  std::vector<Instruction> instructions;
  std::vector<Array> outputs;
  bool streaming = false;  // The outputs are too large to stay in cache.
  std::vector<Program> views;
  std::vector<float> padding = {};  // For outputs that may be larger than their images.
};

struct Mosaic;
class ImageReader;

struct Input {
  // A JPEG, PNG or WebP file, pixels, or several of those side by side.
  using Image = std::variant<std::span<const uint8_t>, Array, const Mosaic*>;

  int sample;
  Image image;
  std::span<const uint8_t> seek_index = {};
  // If there is one, it gives the image of this number, which is not in memory yet.
  ImageReader* reader = nullptr;
  int number = 0;
};

class ImageReader {
 public:
  virtual ~ImageReader() = default;
  virtual size_t record_size(int number) const = 0;
  // Reads the record that holds an image, and gives the image in it. Empty if it is declined.
  virtual std::optional<Input::Image> read(int number, std::span<uint8_t> record) = 0;
};

// Images on a canvas, each after ops of its own. Only the parts that later ops read are made.
struct Mosaic {
  struct Tile {
    const Program* program;  // Without outputs or views.
    Input input;
    int top, left;  // On the canvas, which it may reach beyond.
  };

  int height = 0, width = 0;
  std::vector<float> fill;  // One value, or one for each channel.
  std::vector<Tile> tiles;
};

struct FileInfo {
  Shape shape;  // Of two or four channels the last is alpha, which a program blends on white.
  int orientation = 1;  // The EXIF tag.
  bool is_jpeg = false;
};

// Reads the headers only. Empty for a file that the core does not decode.
std::optional<FileInfo> probe(std::span<const uint8_t> file);

// This thread's.
png::Decoder& own_png_decoder();
webp::Decoder& own_webp_decoder();

// Returns the samples whose file a decoder declined; their outputs are untouched.
std::vector<int> execute(const Program& program, std::span<const Input> inputs);

// The seek index of a file, as jpeg::Decoder::index gives it.
std::vector<uint8_t> index_jpeg(std::span<const uint8_t> file, size_t limit);

}  // namespace feedline
