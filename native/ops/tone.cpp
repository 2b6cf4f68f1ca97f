// Ops that send each value through a curve: a fixed one, or one made from the channel's values.
#include <array>
#include <cmath>

#include "kernels/rows.h"

namespace feedline {
namespace {

using namespace simd;

class Solarize : public PixelOp {
 public:
  explicit Solarize(Args& args) : threshold_(args.take("threshold")), range_(args.take("range")) {}

  Image apply(const Image& in, Rect wanted, int sample, Scratch& scratch) const override {
    const float threshold = float(threshold_.number(sample)), ends = range_.black + range_.white;
    return map_rows(in, scratch, [=](const auto* from, auto* to, int) {
      fill_row(to, wanted.width, [=](int x) {
        const f32x8 value = load_floats(from + x);
        return value >= threshold ? ends - value : value;
      });
    });
  }

 private:
  Column threshold_;
  Range range_;
};

class Lift : public PixelOp {
 public:
  explicit Lift(Args& args)
      : amount_(args.take("amount")), below_(args.take("below")), range_(args.take("range")) {}

  Image apply(const Image& in, Rect wanted, int sample, Scratch& scratch) const override {
    const auto amount = float(amount_.number(sample)), below = float(below_.number(sample));
    return map_rows(in, scratch, [=, range = range_](const auto* from, auto* to, int) {
      fill_row(to, wanted.width, [=](int x) {
        const f32x8 value = load_floats(from + x);
        return value < below ? range.clamp(value + amount) : value;
      });
    });
  }

 private:
  Column amount_, below_;
  Range range_;
};

class Posterize : public PixelOp {
 public:
  explicit Posterize(Args& args) : bits_(args.take("bits")), range_(args.take("range")) {}

  Image apply(const Image& in, Rect wanted, int sample, Scratch& scratch) const override {
    const int bits = std::clamp(bits_.integer(sample), 0, 8);
    return map_rows(in, scratch, [=, range = range_]<class T>(const T* from, T* to, int) {
      if constexpr (kIsByte<T>) {
        const auto kept = uint8_t(0xFF00 >> bits);
        for (int x = 0; x < wanted.width; x += 32) store(to + x, load<u8x32>(from + x) & kept);
      } else {
        const float step = range.span() / float(1 << bits);
        fill_row(to, wanted.width, [=](int x) {
          const f32x8 steps = (range.clamp(load_floats(from + x)) - range.black) / step;
          const auto level =
              min(__builtin_convertvector(steps, i32x8), splat<i32x8>((1 << bits) - 1));
          return __builtin_convertvector(level, f32x8) * step + range.black;
        });
      }
    });
  }

 private:
  Column bits_;
  Range range_;
};

using Table = std::array<uint8_t, 256>;

void look_up(const Table& table, const uint8_t* from, uint8_t* __restrict to, int width) {
  for (int x = 0; x < width; x += 8) {
    uint64_t eight = 0;
    for (int i = 0; i < 8; ++i) eight |= uint64_t(table[from[x + i]]) << 8 * i;
    store(to + x, eight);
  }
}

class AutoContrast : public Op {
 public:
  explicit AutoContrast(Args& args) : range_(args.take("range")) {}

  Image apply(const Image& in, Rect, int, Scratch& scratch) const override {
    const Image out = scratch.image(in.shape);
    with_type(in.shape.type, [&]<class T>(T) {
      for (int c = 0; c < in.shape.channels; ++c) stretch<T>(in, out, c);
    });
    return out;
  }

 private:
  template <class T>
  void stretch(const Image& in, const Image& out, int c) const {
    const int height = in.shape.height, width = in.shape.width;
    T low = *in.row<T>(c, 0), high = low;
    for (int y = 0; y < height; ++y) {
      const T* from = in.row<T>(c, y);
      for (int x = 0; x < width; ++x) low = min(low, from[x]), high = max(high, from[x]);
    }
    if (low == high) low = T(range_.black), high = T(range_.white);
    const double gain = range_.span() / double(high - low);
    if constexpr (kIsByte<T>) {
      Table table;
      for (int v = 0; v < 256; ++v) table[v] = std::clamp(int(v * gain - low * gain), 0, 255);
      for (int y = 0; y < height; ++y) look_up(table, in.row(c, y), out.row(c, y), width);
    } else {
      for (int y = 0; y < height; ++y) {
        fill_row(out.row<T>(c, y), width, [&, from = in.row<T>(c, y)](int x) {
          return range_.clamp((load_floats(from + x) - low) * float(gain) + range_.black);
        });
      }
    }
  }

  Range range_;
};

// Pillow's rule: the highest value present does not count towards the size of a step.
Table equalizing(const Image& in, int channel) {
  // Neighbours are often equal, and a count cannot rise again until its last store has landed.
  uint32_t counts[4][256] = {};
  for (int y = 0; y < in.shape.height; ++y) {
    const uint8_t* from = in.row(channel, y);
    int x = 0;
    for (; x + 4 <= in.shape.width; x += 4) {
      for (int i = 0; i < 4; ++i) ++counts[i][from[x + i]];
    }
    for (; x < in.shape.width; ++x) ++counts[0][from[x]];
  }
  std::array<int64_t, 257> below = {};
  int highest = 0;
  for (int v = 0; v < 256; ++v) {
    below[v + 1] = below[v] + counts[0][v] + counts[1][v] + counts[2][v] + counts[3][v];
    if (below[v + 1] > below[v]) highest = v;
  }
  const int64_t step = below[highest] / 255;
  Table table;
  for (int v = 0; v < 256; ++v) {
    table[v] = step ? std::min<int64_t>((below[v] + step / 2) / step, 255) : v;
  }
  return table;
}

// Floats are equalized as 256 levels, as in torchvision.
class Equalize : public Op {
 public:
  explicit Equalize(Args& args) : range_(args.take("range")) {}

  Image apply(const Image& in, Rect, int, Scratch& scratch) const override {
    const int height = in.shape.height, width = in.shape.width;
    const bool floats = in.shape.type == Type::f32;
    const Image levels = floats ? scratch.image(in.shape.as(Type::u8)) : in;
    const Image out = scratch.image(in.shape);
    for (int c = 0; c < in.shape.channels; ++c) {
      for (int y = 0; floats && y < height; ++y) {
        fill_row(levels.row(c, y), width, [&, from = in.row<float>(c, y)](int x) {
          const f32x8 value = range_.clamp(load_floats(from + std::min(x, width)));
          return (value - range_.black) * (255.999f / range_.span());
        });
      }
      const Table table = equalizing(levels, c);
      for (int y = 0; y < height; ++y) {
        const uint8_t* from = levels.row(c, y);
        if (!floats) look_up(table, from, out.row(c, y), width);
        for (int x = 0; floats && x < width; ++x) {
          out.row<float>(c, y)[x] = table[from[x]] * (range_.span() / 255) + range_.black;
        }
      }
    }
    return out;
  }

 private:
  Range range_;
};

const Register<Solarize> solarize("Solarize");
const Register<Lift> lift("Lift");
const Register<Posterize> posterize("Posterize");
const Register<AutoContrast> auto_contrast("AutoContrast");
const Register<Equalize> equalize("Equalize");

}  // namespace
}  // namespace feedline
