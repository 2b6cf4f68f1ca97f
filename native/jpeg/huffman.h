// Huffman codes in canonical form: the source of the look-up tables, and the slow way round them.
#pragma once

#include <bit>
#include <vector>

#include "jpeg/header.h"
#include "simd.h"

namespace feedline::jpeg {

// A code, which is followed by `size` bits that hold a value.
struct Symbol {
  uint8_t length = 0;  // Of the code; 0 for bits that are no code.
  uint8_t size = 0;
  uint8_t advance = 0;  // The zeros before the value, plus one; 0 at the end of a block.

  int bits() const { return length + size; }
  bool ends_block() const { return advance == 0; }

  // What turns the raw bits of code and value into the value, in 16-bit arithmetic. It depends
  // only on the code and the bit after it, which is zero for a negative value.
  uint16_t addend(uint32_t raw) const {
    const uint32_t mask = (1 << size) - 1;
    return -(raw & ~mask) - (2 * (raw & mask) <= mask ? mask : 0);
  }
};

class Code {
 public:
  // `table` must have passed parse_header. Unless `raw`, a symbol without a value ends its block.
  void assign(Bytes table, bool raw);

  // In the order of their codes, which count up from zero.
  std::span<const Symbol> symbols() const { return {symbols_.data(), count_}; }

  int fewest_bits() const { return fewest_bits_; }  // Of a symbol that does not end a block.

  // The symbol at the top of a word.
  Symbol match(uint64_t window) const {
    const uint16_t top = window >> 48;
    const auto passed = (simd::u8x32)(simd::splat<simd::u16x16>(top) >= limits_);
    const int shorter = std::countr_one(simd::top_bits(passed)) / 2;
    return shorter == 16 ? Symbol{} : symbols_[(top >> (15 - shorter)) + offsets_[shorter]];
  }

 private:
  simd::u16x16 limits_;          // For each length, the first 16 bits that need a longer code.
  std::array<int, 16> offsets_;  // For each length, a symbol's index minus its code.
  std::array<Symbol, 256> symbols_;
  size_t count_ = 0;
  int fewest_bits_ = 0;
};

// The codes of an image. Components that use the same ones share a slot, and so their tables.
class Codes {
 public:
  struct Slot {
    Code dc, ac;
  };

  // False when they are those of the image before, whose tables then still hold.
  bool assign(const Header& header);

  const Sampling& sampling() const { return sampling_; }
  std::span<const Slot> slots() const { return {slots_.data(), count_}; }
  int slot_of(int block) const { return slot_of_[block]; }  // For a block of the MCU.
  const Code& at(int block, int coefficient) const {
    const Slot& slot = slots_[slot_of(block)];
    return coefficient == 0 ? slot.dc : slot.ac;
  }

 private:
  Sampling sampling_;
  std::array<Slot, kMaxComponents> slots_;
  size_t count_ = 0;
  std::array<uint8_t, kMaxMcuBlocks> slot_of_{};
  std::array<std::vector<uint8_t>, 2 * kMaxComponents> sources_;
};

// Names a look-up table in a pool of them. Each table begins at an offset whose low six bits are
// the shift that leaves its index, so that one number serves as both.
struct TableId {
  uint16_t offset;

  static constexpr TableId after(int start, int width) { return {uint16_t(start + 64 - width)}; }
  static constexpr int room(int width) { return (1 << width) + 64; }
  size_t index(uint64_t window) const {
    const size_t id = offset;
    return id + (window >> id % 64);
  }
};

}  // namespace feedline::jpeg
