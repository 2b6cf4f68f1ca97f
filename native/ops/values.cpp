// Ops that change the scale or the dtype of values.
#include "op.h"
#include "simd.h"

namespace feedline {
namespace {

using namespace simd;

class Linear : public FusableOp {
 public:
  explicit Linear(Args& args)
      : centre_(args.take("centre")), gain_(args.take("gain")), bias_(args.take("bias")) {}

  Shape shape(Shape in, int) const override { return in.as(Type::f32); }
  Rect needs(Shape, Rect wanted, int) const override { return wanted; }
  std::optional<int> most_halvings(Shape, int) const override { return {}; }

  void defer(Pass& pass, Rect, int sample, Scratch&) const override {
    for (int c = 0; c < pass.image.shape.channels; ++c) {
      pass.scales.push_back({float(centre_.of_channel(sample, c)),
                             float(gain_.of_channel(sample, c)),
                             float(bias_.of_channel(sample, c))});
    }
  }

 private:
  Column centre_, gain_, bias_;
};

// Rounds float32 values to those of a 16-bit float, and keeps them as float32.
class Round : public PixelOp {
 public:
  explicit Round(Args& args) : brain_(args.text("dtype") == "bfloat16") {}

  Image apply(const Image& in, Rect wanted, int, Scratch& scratch) const override {
    const Image out = scratch.image(in.shape, wanted);
    for (int c = 0; c < in.shape.channels; ++c) {
      for (int y = wanted.top; y < wanted.bottom(); ++y) {
        for (int x = 0; x < wanted.width; x += 8) {
          store(out.row<float>(c, y) + x, rounded(load_floats(in.row<float>(c, y) + x)));
        }
      }
    }
    return out;
  }

  // Fused only when the output has this dtype, so that writing does the rounding.
  bool joins(const Pass&, Shape, Rect, int) const override { return true; }

 private:
  u32x8 rounded(f32x8 value) const {
    if (brain_) return __builtin_convertvector(to_bfloat16(value), u32x8) << 16;
    const auto half = __builtin_convertvector(to_float16(value), u32x8);
    const u32x8 shifted = (half & 0x7FFF) << 13;
    const auto finite = (u32x8)((f32x8)shifted * 0x1p112f);
    return ((half & 0x7C00) == 0x7C00 ? shifted | 0x7F800000 : finite) | (half & 0x8000) << 16;
  }

  bool brain_;
};

// Multiplies, clamps and truncates to uint8.
class ToBytes : public PixelOp {
 public:
  explicit ToBytes(Args& args) : gain_(float(args.take("gain").number(0))) {}

  Shape shape(Shape in, int) const override { return in.as(Type::u8); }

  Image apply(const Image& in, Rect wanted, int, Scratch& scratch) const override {
    const Image out = scratch.image(in.shape.as(Type::u8), wanted);
    for (int c = 0; c < in.shape.channels; ++c) {
      for (int y = wanted.top; y < wanted.bottom(); ++y) {
        const auto whole = [&](int x) {
          const f32x8 value = load_floats(in.row<float>(c, y) + std::min(x, wanted.width)) * gain_;
          return __builtin_convertvector(min(max(value, f32x8{}), splat<f32x8>(255)), i32x8);
        };
        for (int x = 0; x < wanted.width; x += 32) {
          store(out.row(c, y) + x, to_bytes(whole(x), whole(x + 8), whole(x + 16), whole(x + 24)));
        }
      }
    }
    return out;
  }

 private:
  float gain_;
};

const Register<Linear> linear("Linear");
const Register<Round> rounding("Round");
const Register<ToBytes> to_uint8("ToBytes");

}  // namespace
}  // namespace feedline
