#include "jpeg/band_reader.h"

#include "jpeg/unroll.h"

namespace feedline::jpeg {
namespace {

constexpr Mask kFirst = Mask{1} << 63, kAll = ~Mask{0};

// A block takes at most 64 x 32 bits, and the position is checked after each.
static_assert(64 * 4 + 16 <= Bitstream::kPadding);

// How many blocks the symbol ends, its own included. The low bits of that follow its code.
size_t take_ended(Bits& bits, ScanCode::Entry entry) {
  const uint64_t after = bits.step(entry.bits() + entry.zeros()) << entry.bits();
  return (kFirst | after >> 1) >> (63 - entry.zeros());
}

// The places of the set bits of each byte from the top down, one to a byte.
constexpr auto kBitPlaces = [] {
  std::array<uint64_t, 256> lists{};
  for (int byte = 0; byte < 256; ++byte) {
    for (int place = 7; place >= 0; --place) {
      if (byte << place & 128) lists[byte] = lists[byte] << 8 | place;
    }
  }
  return lists;
}();

// The coefficients of a mask, followed by enough of kNone for any symbol's zeros.
struct List {
  static constexpr uint8_t kNone = 127;  // Far enough from any coefficient to need a long step.

  void assign(Mask mask) {
    uint8_t* next = places;
    for (uint64_t i = 0; i < 8; ++i) {
      const size_t byte = mask >> (56 - 8 * i) & 255;
      simd::store(next, kBitPlaces[byte] + i * 0x0808080808080808);
      next += std::popcount(byte);
    }
    std::memset(next, kNone, 16);
  }

  uint8_t places[64 + 16];
};

// Spreads the low bits of `bits` over the set bits of `mask`.
Mask deposit(uint64_t bits, Mask mask) {
#if defined(__BMI2__)
  return _pdep_u64(bits, mask);
#else
  Mask spread = 0;
  for (; bits; bits >>= 1, mask &= mask - 1) spread |= mask & -mask & -(bits & 1);
  return spread;
#endif
}

// Moves the `changed` values away from zero. Those that are zero go down if they are in `negative`.
void add_bit(int16_t* values, Mask changed, Mask negative, int bit) {
  using simd::i16x16, simd::u16x16;
  constexpr u16x16 kToTop = {1,   2,   4,    8,    16,   32,   64,    128,
                             256, 512, 1024, 2048, 4096, 8192, 16384, 32768};
  for (int k = 0; k < 64; k += 16) {
    const auto in_top_bits = [&](Mask mask) {
      return (i16x16)(simd::splat<u16x16>(mask >> (48 - k)) * kToTop);
    };
    const auto old = simd::load<i16x16>(values + k);
    const auto step = (u16x16)(in_top_bits(changed) >> 15) & simd::splat<u16x16>(1 << bit);
    const auto down = (u16x16)((in_top_bits(negative) | old) >> 15);
    simd::store(values + k, (u16x16)old + ((step ^ down) - down));
  }
}

}  // namespace

void ScanCode::assign(Bytes table) {
  code_.assign(table, true);
  auto next = entries_.begin();
  for (const Symbol symbol : code_.symbols()) {
    if (symbol.length > kWidth) break;
    next = std::fill_n(next, 1 << (kWidth - symbol.length), entry_of(symbol));
  }
  std::fill(next, entries_.end(), Entry{});
}

template <bool kKeeps>
[[gnu::noinline]] bool BandReader::start_ac(const ScanCode& code, std::span<Mask> blocks,
                                            int16_t* values) {
  Bits bits = bits_;  // A copy stays in registers.
  const size_t last = band_.last;
  const int bit = band_.bit;
  size_t block = ended_;
  while (block < blocks.size()) {
    Mask found = 0;
    size_t taken = 1;
    for (size_t k = band_.first; k <= last; ++k) {
      const ScanCode::Entry entry = code.match(bits.window());
      if (entry.ends_band()) {
        if (entry.bits() == 0) return false;
        taken = take_ended(bits, entry);
        break;
      }
      const uint64_t passed = bits.step(entry.bits());
      // A value that passed 16 bits could turn into zero.
      if ((k += entry.zeros()) > last || entry.size() + bit > 14) return false;
      found |= Mask{entry.size() != 0} << (63 - k);
      if (kKeeps) values[64 * block + k] = value_of(entry, passed) * (1 << bit);
    }
    if (bits.position() > end_) return false;
    blocks[block] |= found;
    block += taken;
  }
  bits_ = bits, ended_ = block - blocks.size();
  return true;
}

// A symbol skips zeros and starts a value of one bit. Each older value that it passes then has a
// further bit, its correction. So have those that are left at the end of the band.
template <bool kKeeps>
[[gnu::noinline]] bool BandReader::refine_ac(const ScanCode& code, std::span<Mask> blocks,
                                             int16_t* values) {
  Bits bits = bits_;
  const size_t last = band_.last;
  const Mask band = kAll >> band_.first & kAll << (63 - last);
  List zeros;
  for (Mask& nonzero : blocks) {
    const Mask older = nonzero & band;
    Mask found = 0, negative = 0;
    uint64_t corrections = 0;                   // From the top down.
    size_t k = band_.first - 1, corrected = 0;  // `k` is the coefficient that was reached last.
    // Bits after those that are wanted may follow, since the next call replaces them.
    const auto add_corrections = [&](uint64_t more) {
      corrections ^= (corrections << corrected ^ more) >> corrected;
    };
    if (ended_ > 0) {
      --ended_;
    } else {
      zeros.assign(~older & band);
      const uint8_t* next = zeros.places;
      do {
        const ScanCode::Entry entry = code.match(bits.window());
        if (entry.ends_band()) {
          if (entry.bits() == 0) return false;
          ended_ = take_ended(bits, entry) - 1;
          break;
        }
        const size_t own = entry.bits(), skipped = entry.zeros(), size = entry.size();
        const size_t without_corrections = k + 1 + skipped;
        k = next[skipped], next += skipped + 1;
        if (size > 1) return false;
        // The next look-up waits for this, so only one addition may follow the load of `k`.
        const size_t all = k + opaque(own - without_corrections);
        uint64_t sign, more;  // From the top down.
        if (all <= Bits::kLongestStep) [[likely]] {
          sign = bits.step(all) << (own - 1), more = sign << 1;
        } else {
          if (k == List::kNone) return false;
          sign = bits.step(own) << (own - 1), more = bits.long_step(all - own);
        }
        found |= size << (63 - k);
        if (kKeeps) {
          negative |= (~sign & kFirst) >> k;
          add_corrections(more);
          corrected += k - without_corrections;
        }
      } while (k < last);
    }
    const uint64_t more = bits.long_step(std::popcount(older & ~kFirst >> k));
    if (bits.position() > end_) return false;
    nonzero |= found;
    if (kKeeps) {
      add_corrections(more);
      const Mask changed = found | deposit(corrections >> 1 >> (63 - std::popcount(older)), older);
      add_bit(values, changed, negative, band_.bit);
      values += 64;
    }
  }
  bits_ = bits;
  return true;
}

bool BandReader::read_ac(const ScanCode& code, std::span<Mask> blocks, int16_t* values) {
  if (blocks.empty()) return true;
  if (band_.refines) {
    return values ? refine_ac<true>(code, blocks, values) : refine_ac<false>(code, blocks, values);
  }
  return values ? start_ac<true>(code, blocks, values) : start_ac<false>(code, blocks, values);
}

}  // namespace feedline::jpeg
