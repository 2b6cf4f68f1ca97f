// VP8's arithmetic decoder (RFC 6386, section 7), in which each bit is read with a probability.
#pragma once

#include <bit>

#include "simd.h"
#include "webp/header.h"

namespace feedline::webp {

// VP8's codes are trees, and their bits cannot be predicted. So they are laid out as a graph, which
// one loop walks without a branch. A node is two edges in an array, for a zero and for a one.
//
// An edge packs four numbers. The gaps let it be multiplied as if it were only the probability:
// the addend is too small to carry into the result, and the upper two are shifted out of it.
using Edge = uint64_t;

// Taking the edge adds `addend` to the output at `place`. Its target is the index of the next
// node's first edge, or zero at the end, and the probability is that of a zero at that node.
constexpr Edge make_edge(uint16_t target, uint8_t probability, uint8_t place, uint16_t addend) {
  return addend | Edge(probability) << 24 | Edge(place) << 40 | Edge(target) << 48;
}
constexpr size_t target_of(Edge edge) { return edge >> 48; }
constexpr size_t place_of(Edge edge) { return uint8_t(edge >> 40); }
constexpr uint16_t addend_of(Edge edge) { return uint16_t(edge); }

class BoolReader {
 public:
  explicit BoolReader(Bytes data = {}) : data_(data) {}

  // Whether the bits so far lay inside the data, and the data's start lay inside the first range.
  bool is_sound() const { return 8 * next_ - spare_ <= 8 * data_.size() && data_[0] != 255; }

  bool bit(uint8_t probability = 128) { return choose(make_edge(0, probability, 0, 0), 0, 1); }

  int number(int bits) {
    int value = 0;
    while (bits--) value = 2 * value + bit();
    return value;
  }

  // A flag, and if it is set a magnitude and a sign.
  int optional_signed(int bits) {
    if (!bit()) return 0;
    const int magnitude = number(bits);
    return bit() ? -magnitude : magnitude;
  }

  // Follows the bits from `edge` to the end, and gives the last edge.
  [[gnu::always_inline]] Edge walk(const Edge* graph, Edge edge, uint16_t* out) {
    refill();  // Now, so that the loop seldom has to.
    size_t node = target_of(edge);
    do {
      edge = choose(edge, graph[node], (graph + 1)[node]);
      out[place_of(edge)] += addend_of(edge);
    } while ((node = target_of(edge)));
    return edge;
  }

 private:
  // Reads a bit with the edge's probability. Each bit waits for the one before, so the steps are
  // ordered to keep that chain short: the range is multiplied while its shift is being counted.
  [[gnu::always_inline]] Edge choose(Edge edge, Edge if_zero, Edge if_one) {
    constexpr uint64_t kUnit = uint64_t{1} << 56;
    const int zeros = std::countl_zero(range_), shift = zeros - 24;
    const uint64_t product = range_ * edge << zeros;
    const uint32_t range = range_ << shift;
    value_ <<= shift, spare_ -= shift;
    if (spare_ < 0) [[unlikely]]
      refill();

    // Its top byte is the standard's split, 1 + ((range - 1) * probability >> 8).
    uint64_t rest = kUnit - (edge << 24);
    asm("" : "+r"(rest));  // Or the compiler would add its two terms to the product in turn.
    const uint64_t scaled = product + rest, split = scaled & -kUnit;
    range_ = scaled >> 56;
    const uint32_t upper_range = range - range_;
#if defined(__x86_64__)  // Compilers make a branch of three choices that share a condition.
    uint64_t upper_value = value_;
    asm("sub %4, %3; cmovae %5, %0; cmovae %6, %1; cmovae %3, %2"
        : "+&r"(range_), "+&r"(if_zero), "+&r"(value_), "+&r"(upper_value)
        : "r"(split), "r"(upper_range), "rm"(if_one)
        : "cc");
    return if_zero;
#else
    const bool is_one = value_ >= split;
    range_ = is_one ? upper_range : range_;
    value_ = is_one ? value_ - split : value_;
    return is_one ? if_one : if_zero;
#endif
  }

  // Zeros follow the data.
  [[gnu::always_inline]] void refill() {
    uint64_t word = 0;
    if (next_ + 8 <= data_.size()) [[likely]] {
      word = __builtin_bswap64(simd::load<uint64_t>(&data_[next_]));
    } else {
      for (size_t i = next_; i < data_.size(); ++i)
        word |= uint64_t(data_[i]) << (56 - 8 * (i - next_));
    }
    const int loaded = spare_ + 8, bytes = (63 - loaded) >> 3;
    value_ |= word >> loaded;
    next_ += bytes, spare_ += 8 * bytes;
  }

  Bytes data_;
  size_t next_ = 0;
  uint64_t value_ = 0;    // The next bits, from the top.
  int spare_ = -8;        // How many have been loaded beyond the eight that a read needs.
  uint32_t range_ = 255;  // The next read shifts it up to 128 or more.
};

}  // namespace feedline::webp
