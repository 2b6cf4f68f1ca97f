// Reads what one scan of a progressive file holds for a block.
#pragma once

#include "jpeg/bitstream.h"
#include "jpeg/huffman.h"
#include "jpeg/idct.h"

namespace feedline::jpeg {

// Holds the next bits in a register, so that a look-up does not wait for a load.
class Bits {
 public:
  Bits(const uint8_t* data, size_t first_byte) : data_(data), next_(first_byte) {}

  // At least 56 bits, the first of them at the top.
  uint64_t peek() {
    window_ |= __builtin_bswap64(simd::load<uint64_t>(data_ + next_)) >> count_;
    next_ += (63 - count_) / 8;
    count_ |= 56;
    return window_;
  }

  // These take only what `peek` has shown.
  void skip(unsigned count) { window_ <<= count, count_ -= count; }
  uint64_t take(unsigned count) {
    const uint64_t taken = window_ >> 1 >> (63 - count);
    skip(count);
    return taken;
  }

  // Puts up to 63 bits below those of `before`.
  uint64_t append(uint64_t before, unsigned count) {
    if (count > count_) [[unlikely]] {
      const unsigned half = count / 2;
      peek();
      before = before << half | take(half);
      count -= half;
      peek();
    }
    return before << count | take(count);
  }

  size_t position() const { return 8 * next_ - count_; }

 private:
  const uint8_t* data_;
  size_t next_;
  uint64_t window_ = 0;
  unsigned count_ = 0;
};

class ScanCode {
 public:
  struct Entry {
    uint8_t bits;  // Of the code and the value; 0 for bits that are no code.
    uint8_t size, zeros;
    bool ends_band;  // Of this block and of 2^zeros - 1 or more further ones.
  };

  void assign(Bytes table) {
    code_.assign(table, true);
    auto next = entries_.begin();
    for (const Symbol symbol : code_.symbols()) {
      if (symbol.length > kWidth) break;
      next = std::fill_n(next, 1 << (kWidth - symbol.length), entry_of(symbol));
    }
    std::fill(next, entries_.end(), Entry{});
  }

  Entry match(uint64_t window) const {
    const Entry entry = entries_[window >> (64 - kWidth)];
    if (entry.bits == 0) [[unlikely]]
      return entry_of(code_.match(window));
    return entry;
  }

 private:
  static constexpr int kWidth = 9;

  static Entry entry_of(Symbol symbol) {
    const uint8_t zeros = symbol.length ? symbol.advance - 1 : 0;
    return {uint8_t(symbol.bits()), symbol.size, zeros, symbol.size == 0 && zeros != 15};
  }

  Code code_;
  std::array<Entry, 1 << kWidth> entries_;
};

// Lasts for one restart interval. Each method reads a block, into `values` unless that is null, and
// is false where the data is unsound. A block takes at most 64 x 32 bits.
class BandReader {
 public:
  BandReader(const Band& band, Bits bits)
      : bits_(bits),
        first_(band.first),
        last_(band.last),
        bit_(band.bit),
        band_(~uint64_t{0} << band.first & ~uint64_t{0} >> (63 - band.last)) {}

  size_t position() const { return bits_.position(); }

  bool start_dc(const ScanCode& code, int component, int16_t* values) {
    const ScanCode::Entry entry = code.match(bits_.peek());
    const int value = (dc_[component] += take_value(entry)) * (1 << bit_);
    if (values) values[0] = value;
    return entry.bits != 0 && value == int16_t(value);
  }

  bool refine_dc(int16_t* values) {
    bits_.peek();
    const int value = bits_.take(1) << bit_;
    if (values) values[0] |= value;
    return true;
  }

  bool start_ac(const ScanCode& code, uint64_t& nonzero, int16_t* values) {
    if (ended_ > 0) return --ended_, true;
    uint64_t found = 0;
    for (unsigned k = first_; k <= last_; ++k) {
      const ScanCode::Entry entry = code.match(bits_.peek());
      if (entry.ends_band) {
        if (!end_band(entry)) return false;
        break;
      }
      // A value that passed 16 bits could turn into zero.
      if ((k += entry.zeros) > last_ || entry.size + bit_ > 14) return false;
      const int value = take_value(entry);
      found |= uint64_t{entry.size != 0} << k;
      if (values) values[kPlaces[k]] = value * (1 << bit_);
    }
    nonzero |= found;
    return true;
  }

  // A symbol skips zeros and starts a value. Each older value that it passes then has one bit.
  bool refine_ac(const ScanCode& code, uint64_t& nonzero, int16_t* values) {
    const uint64_t older = nonzero & band_;
    uint64_t corrections = 0;
    unsigned passed = 0;
    if (ended_ > 0) {
      --ended_;
    } else {
      uint8_t zeros[64 + 8];
      const unsigned count = list_bits(~older & band_, zeros);
      for (unsigned next = 0, k = first_; k <= last_; ++next, ++k) {
        const ScanCode::Entry entry = code.match(bits_.peek());
        if (entry.ends_band) {
          if (!end_band(entry)) return false;
          break;
        }
        if ((next += entry.zeros) >= count || entry.size > 1) return false;
        const int sign = (2 * int(bits_.take(entry.bits) & 1) - 1) * entry.size;
        const unsigned between = zeros[next] - k - entry.zeros;
        corrections = bits_.append(corrections, between);
        passed += between;
        k = zeros[next];
        nonzero |= uint64_t{entry.size} << k;
        if (values) values[kPlaces[k]] = sign * (1 << bit_);
      }
    }
    const unsigned total = std::popcount(older);
    bits_.peek();
    corrections = bits_.append(corrections, total - passed);
    if (values && corrections) correct(values, older, corrections << (64 - total));
    return true;
  }

 private:
  // The places of the set bits of each byte, one to a byte.
  static constexpr auto kBitPlaces = [] {
    std::array<uint64_t, 256> lists{};
    for (int byte = 0; byte < 256; ++byte) {
      for (int bit = 7; bit >= 0; --bit) {
        if (byte >> bit & 1) lists[byte] = lists[byte] << 8 | bit;
      }
    }
    return lists;
  }();

  // Writes up to eight bytes too many.
  static unsigned list_bits(uint64_t bits, uint8_t* places) {
    unsigned count = 0;
    for (uint64_t i = 0; i < 8; ++i, bits >>= 8) {
      simd::store(places + count, kBitPlaces[bits & 255] + i * 0x0808080808080808);
      count += std::popcount(uint8_t(bits));
    }
    return count;
  }

  // Moves values away from zero. The first one's bit is at the top of `corrections`.
  void correct(int16_t* values, uint64_t older, uint64_t corrections) const {
    for (; corrections; older &= older - 1, corrections <<= 1) {
      int16_t& value = values[kPlaces[std::countr_zero(older)]];
      value += (value >> 15 | 1) * int(corrections >> 63 << bit_);
    }
  }

  // A value whose first bit is zero is negative.
  int take_value(ScanCode::Entry entry) {
    const int mask = (1 << entry.size) - 1, raw = bits_.take(entry.bits) & mask;
    return raw - (mask & -(2 * raw <= mask));
  }

  bool end_band(ScanCode::Entry entry) {
    bits_.skip(entry.bits);
    ended_ = (1 << entry.zeros) - 1 + bits_.take(entry.zeros);
    return entry.bits != 0;
  }

  Bits bits_;
  unsigned first_, last_, bit_;
  uint64_t band_;
  unsigned ended_ = 0;  // Further blocks that start no value.
  std::array<int, kMaxComponents> dc_{};
};

}  // namespace feedline::jpeg
