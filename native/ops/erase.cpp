#include <array>
#include <cmath>
#include <numbers>

#include "kernels/rows.h"

namespace feedline {
namespace {

// SplitMix64: the random bits number `counter` of a seed.
uint64_t random_bits(uint64_t seed, uint64_t counter) {
  uint64_t bits = seed + counter * 0x9E3779B97F4A7C15;
  bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
  return bits ^ bits >> 31;
}

// Turns random bits into a standard normal value, by interpolating between its quantiles.
class Normal {
 public:
  Normal() {
    double z = 0;
    for (int i = 1; i <= kCells / 2; ++i) {
      // The last cell has no end, so it stops where half of it is used up.
      const double tail = std::max(kCells / 2.0 - i, 0.5) / kCells;
      for (int round = 0; round < 4; ++round) {
        const double density = std::exp(-z * z / 2) / std::sqrt(2 * std::numbers::pi);
        z += (std::erfc(z / std::numbers::sqrt2) / 2 - tail) / density;
      }
      // Rounded coarsely, so that the last bits of the system's erfc do not matter.
      edges_[kCells / 2 + i] = float(std::round(z * 65536) / 65536);
      edges_[kCells / 2 - i] = -edges_[kCells / 2 + i];
    }
  }

  float operator()(uint64_t bits) const {
    const float* edge = &edges_[bits % kCells];
    return edge[0] + (edge[1] - edge[0]) * (float(int(bits >> 40)) * 0x1p-24f);
  }

 private:
  static constexpr int kCells = 4096;
  std::array<float, kCells + 1> edges_ = {};
};

class Erase : public PixelOp {
 public:
  explicit Erase(Args& args)
      : top_(args.take("top")),
        left_(args.take("left")),
        height_(args.take("height")),
        width_(args.take("width")),
        fill_(args.take("fill")),
        noise_(args.take("noise")),
        uniform_(args.take("uniform").integer(0)) {}

  Image apply(const Image& in, Rect wanted, int sample, Scratch& scratch) const override {
    const Rect part = intersection(wanted, {top_.integer(sample), left_.integer(sample),
                                            height_.integer(sample), width_.integer(sample)});
    if (part.empty()) return in;
    const Image out = map_rows(
        in, scratch, [&](const auto* from, auto* to, int) { std::copy_n(from, wanted.width, to); });
    const auto seed = uint64_t(noise_.number(sample));
    with_type(in.shape.type, [&]<class T>(T) {
      for (int c = 0; c < in.shape.channels; ++c) {
        for (int y = part.top; y < part.bottom(); ++y) {
          T* to = out.row<T>(c, y) + (part.left - wanted.left);
          if (seed) {
            const uint64_t place = (uint64_t(c) * in.shape.height + y) * in.shape.width + part.left;
            fill_noise(to, part.width, seed, place);
          } else {
            std::fill_n(to, part.width, T(fill_.of_channel(sample, c)));
          }
        }
      }
    });
    return out;
  }

 private:
  template <class T>
  void fill_noise(T* to, int width, uint64_t seed, uint64_t place) const {
    if (uniform_ || sizeof(T) == 1) {
      for (int x = 0; x < width; ++x) to[x] = uint8_t(random_bits(seed, place + x));
      return;
    }
    static const Normal normal;
    for (int x = 0; x < width; ++x) to[x] = T(normal(random_bits(seed, place + x)));
  }

  Column top_, left_, height_, width_, fill_, noise_;
  bool uniform_;
};

const Register<Erase> erase("Erase");

}  // namespace
}  // namespace feedline
