// Reads what one scan of a progressive file holds for some blocks.
#pragma once

#include "jpeg/bitstream.h"
#include "jpeg/huffman.h"

namespace feedline::jpeg {

// A set of a block's coefficients, in the order of the file from the top bit down.
using Mask = uint64_t;

// Holds the next 16 bits or more in a register. They are loaded from the position before the last
// step, so that a look-up does not wait for a load.
class Bits {
 public:
  static constexpr size_t kLongestStep = 57 - 16;

  Bits(const uint8_t* data, size_t position)
      : data_(data), position_(position), window_(peek(data, position)) {}

  uint64_t window() const { return window_; }
  size_t position() const { return position_; }

  // Both return the bits that they pass at the top of a word, with later ones below.
  uint64_t step(size_t count) {
    const uint64_t passed = peek(data_, position_);
    window_ = passed << count, position_ += count;
    return passed;
  }
  uint64_t long_step(size_t count) {  // Of up to 64 bits.
    if (count <= kLongestStep) [[likely]]
      return step(count);
    const uint64_t passed = peek(data_, position_) | peek(data_, position_ + 32) >> 32;
    *this = Bits(data_, position_ + count);
    return passed;
  }

 private:
  const uint8_t* data_;
  size_t position_;
  uint64_t window_;
};

class ScanCode {
 public:
  // One word, which comes in one load.
  struct Entry {
    uint32_t word;

    size_t zeros() const { return word & 255; }
    size_t bits() const { return word >> 8 & 255; }  // Of the code and the value; 0 for no code.
    size_t size() const { return word >> 16 & 255; }
    bool ends_band() const { return word >> 31; }  // Of this block and 2^zeros - 1 or more others.
  };

  void assign(Bytes table);

  Entry match(uint64_t window) const {
    const Entry entry = entries_[window >> (64 - kWidth)];
    if (entry.word != 0) [[likely]]
      return entry;
    return entry_of(code_.match(window));
  }

 private:
  static constexpr int kWidth = 10;

  static Entry entry_of(Symbol symbol) {
    const uint32_t zeros = symbol.length ? symbol.advance - 1 : 0;
    const uint32_t ends_band = symbol.size == 0 && zeros != 15;
    return {zeros | symbol.bits() << 8 | symbol.size << 16 | ends_band << 31};
  }

  std::array<Entry, 1 << kWidth> entries_;
  Code code_;
};

// Lasts for one restart interval. Its methods are false where the data is unsound. They write each
// block's 64 `values` in the order of the file, unless that is null.
class BandReader {
 public:
  BandReader(const Band& band, Bits bits, size_t end) : band_(band), bits_(bits), end_(end) {}

  // These read one block.
  bool start_dc(const ScanCode& code, int component, int16_t* values) {
    const ScanCode::Entry entry = code.match(bits_.window());
    const int value =
        (dc_[component] += value_of(entry, bits_.step(entry.bits()))) * (1 << band_.bit);
    if (values) values[0] = value;
    return entry.bits() != 0 && value == int16_t(value) && bits_.position() <= end_;
  }
  bool refine_dc(int16_t* values) {
    const int value = bits_.step(1) >> 63 << band_.bit;
    if (values) values[0] |= value;
    return bits_.position() <= end_;
  }

  // Reads a block for each mask of its coefficients that are not zero, and adds to those.
  bool read_ac(const ScanCode& code, std::span<Mask> blocks, int16_t* values);

 private:
  // A value whose first bit is zero is negative.
  static int value_of(ScanCode::Entry entry, uint64_t passed) {
    const int mask = (1 << entry.size()) - 1, raw = passed >> -entry.bits() % 64u & mask;
    return raw - (mask & -(2 * raw <= mask));
  }

  template <bool kKeeps>
  bool start_ac(const ScanCode& code, std::span<Mask> blocks, int16_t* values);
  template <bool kKeeps>
  bool refine_ac(const ScanCode& code, std::span<Mask> blocks, int16_t* values);

  Band band_;
  Bits bits_;
  size_t end_;
  size_t ended_ = 0;  // Further blocks that start no value.
  std::array<int, kMaxComponents> dc_{};
};

}  // namespace feedline::jpeg
