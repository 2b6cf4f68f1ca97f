#include "jpeg/reader.h"

#include "jpeg/unroll.h"

namespace feedline::jpeg {
namespace {

constexpr int kStepsPerLoad = 3, kMaxStepBits = 18;

// Every symbol advances, and takes at most 31 bits.
static_assert(4 * 64 * Reader::kBlocks + 8 <= Bitstream::kPadding);

// Stores the first four of eight signed bytes in 16 bits each.
void store_widened(int16_t* to, const void* from) {
#if defined(__AVX2__)  // GCC takes several instructions for any portable form.
  _mm_storeu_si64(to, _mm_cvtepi8_epi16(_mm_loadu_si64(from)));
#else
  typedef int8_t i8x8 __attribute__((vector_size(8)));
  const auto wide = __builtin_convertvector(simd::load<i8x8>(from), simd::u16x8);
  std::memcpy(to, &wide, 4 * sizeof *to);
#endif
}

}  // namespace

struct Reader::Builder {
  using Packed = uint64_t;  // Entries as numbers, so that an addition puts a symbol in front.
  static constexpr int kRestAt = 8 * offsetof(Entry, rest), kBitsAt = 8 * offsetof(Entry, bits),
                       kAdvanceAt = 8 * offsetof(Entry, advance),
                       kAddendAt = 8 * offsetof(Entry, addend);

  // `raw` is the symbol's code and value bits; only the code and the sign matter. The end of a
  // block counts as a zero just after the table's `front` coefficients.
  static Packed single(Symbol symbol, uint32_t raw, int front) {
    const Packed move = symbol.ends_block()
                            ? Packed{63} << kRestAt | Packed(front + 1) << kAdvanceAt
                            : Packed{symbol.advance} << kAdvanceAt;
    return move | Packed(symbol.bits()) << kBitsAt | Packed{symbol.addend(raw)} << kAddendAt;
  }

  // Writes up to three entries too many.
  static void fill(Entry* table, int count, Packed entry) {
    const simd::u64x4 four = simd::u64x4{} + entry;
    for (int i = 0; i < count; i += 4) simd::store(table + i, four);
  }

  // Puts a symbol in front of the entries of a narrower table, once for each of `count` values of
  // one sign, from `raw` on. Writes up to two entries too many.
  void join(Symbol symbol, uint32_t raw, int count, int rest, Entry* table) const {
    using simd::u64x4;
    constexpr Packed kFrontBytes = (1 << 8 * kFront) - 1;
    const Packed alone = single(symbol, raw, kFront), own_bits = symbol.bits();
    const int shift = 8 * symbol.advance;
    const Packed one = Packed{1} << (shift - 8);  // In the place of the symbol's value.
    const Packed own = uint8_t(symbol.addend(raw) + raw) * one | own_bits << kBitsAt;
    for (int i = 0; i < 1 << rest; i += 4) {
      const auto after = simd::load<u64x4>(narrower + start(rest) + i);
      const u64x4 bits = after >> kBitsAt & 0xFF, front = (after & kFrontBytes) << shift;
      // The end of a block keeps its advance.
      const u64x4 advance = (~after >> kRestAt & Packed{symbol.advance}) << kAdvanceAt;
      const u64x4 joined =
          (after & ~kFrontBytes) + front + own + advance - (Packed{raw} << kAddendAt << bits);
      // The top bit is set if it is empty, too long, or has too much in front.
      const u64x4 spare = (bits - 1) | (kMaxStepBits - own_bits - bits) | (kFrontBytes - front);
      const u64x4 fits = (spare >> 63) - 1;
      const u64x4 to_next = (one - (Packed{1} << kAddendAt << bits)) & fits;
      u64x4 entries = (joined & fits) | (alone & ~fits);
      for (int value = 0; value < count; ++value, entries += to_next) {
        simd::store(table + (value << rest) + i, entries);
      }
    }
  }

  void build(const Code& code, int width, int front, Entry* table) const {
    Entry* const end = table + (1 << width);
    Entry* const begin = table;
    for (const Symbol symbol : code.symbols()) {
      if (symbol.length > width) break;
      const int spare = width - symbol.length, count = 1 << spare, rest = spare - symbol.size;
      const uint32_t lowest = (table - begin) >> spare << symbol.size, values = 1 << symbol.size;
      if (rest > 0 && !symbol.ends_block() && symbol.advance <= front && symbol.size < 8) {
        const int half = values / 2;
        if (half) join(symbol, lowest, half, rest, table);
        join(symbol, lowest + half, values - half, rest, table + (half << rest));
      } else if (symbol.size == 0) {
        fill(table, count, single(symbol, lowest, front));
      } else if (spare == 0 || symbol.bits() > kMaxStepBits) {
        fill(table, count, 0);
      } else {
        fill(table, count / 2, single(symbol, lowest, front));
        fill(table + count / 2, count / 2, single(symbol, lowest + values / 2, front));
      }
      table += count;
    }
    fill(table, end - table, 0);
  }

  explicit Builder(const Codes::Slot& slot) {
    const int widest = std::max(kDcWidth - slot.dc.fewest_bits(), kWidth - slot.ac.fewest_bits());
    for (int width = 1; width <= widest; ++width) {
      build(slot.ac, width, kFront, narrower + start(width));
    }
  }

  static constexpr int start(int width) { return (1 << width) + 4 * width; }

  Entry narrower[(1 << kWidth) + 4 * kWidth];  // The AC table for each narrower index.
};

namespace {

template <int kDcWidth, int kWidth, int kLastWidth>
struct Tables {
  explicit constexpr Tables(int start)
      : dc(TableId::after(start, kDcWidth)),
        ac(TableId::after(start + TableId::room(kDcWidth), kWidth)),
        last(TableId::after(start + TableId::room(kDcWidth) + TableId::room(kWidth), kLastWidth)) {}
  TableId dc, ac, last;
};

}  // namespace

void Reader::prepare(const Codes& codes) {
  codes_ = &codes;
  for (size_t i = 0; i < codes.slots().size(); ++i) {
    const Codes::Slot& slot = codes.slots()[i];
    const Tables<kDcWidth, kWidth, kLastWidth> tables(i * kSlotRoom);
    const Builder builder(slot);
    builder.build(slot.dc, kDcWidth, kFront, &entries_[tables.dc.offset]);
    builder.build(slot.ac, kWidth, kFront, &entries_[tables.ac.offset]);
    builder.build(slot.ac, kLastWidth, 0, &entries_[tables.last.offset]);
  }
  std::array<int, kMaxMcuBlocks> slots{};
  for (int block = 0; block < codes.sampling().blocks(); ++block)
    slots[block] = codes.slot_of(block);
  if (sampling_ == codes.sampling() && slots_ == slots) return;
  sampling_ = codes.sampling();
  slots_ = slots;
  lay_out();
}

void Reader::lay_out() {
  for (int block = 0; block < kBlocks; ++block) {
    const Tables<kDcWidth, kWidth, kLastWidth> tables(slots_[block % sampling_.blocks()] *
                                                      kSlotRoom);
    TableId* const ids = &tables_[64 * block + 63];
    ids[0] = tables.dc;
    // A block may end at its 64th coefficient without saying so, and the next symbol then belongs
    // to another code. So a table of single symbols takes over near the end.
    std::fill(ids + 1, ids + 64 - kFront, tables.ac);
    std::fill(ids + 64 - kFront, ids + 64, tables.last);
  }
  // An empty table stops a lane at the end of its run, so the loop needs no other check.
  std::fill(tables_.begin() + kEnd, tables_.end(), TableId::after(kMaxComponents * kSlotRoom, 1));
}

void Reader::start(int lane, Position position, int count) {
  lanes_[lane] = {position, size_t(kEnd - 64 * count * sampling_.blocks())};
}

void Reader::move(int from, int to) {
  lanes_[to] = lanes_[from];
  std::swap(values_[from], values_[to]);
}

int16_t* Reader::first_block(int lane, int count) {
  return &values_[lane][kEnd + 1 - 64 * count * sampling_.blocks()];
}

BlockRow Reader::row(int lane, int row, int count) {
  const int mcu = 64 * sampling_.blocks(), across = row < sampling_.down ? sampling_.across : 1;
  const int part =
      row < sampling_.down ? row * across : sampling_.luma_blocks() + row - sampling_.down;
  return {first_block(lane, count) + 64 * part, count * across, across == 2 ? 64 : mcu,
          2 / across * mcu};
}

void Reader::discard(int lane, int count) {
  std::fill(first_block(lane, count), first_block(lane, 0), 0);
}

std::array<uint16_t, kMaxComponents> Reader::add_dc(int lane, int count,
                                                    std::array<uint16_t, kMaxComponents> sums) {
  int16_t* block = first_block(lane, count);
  const auto add = [&](uint16_t& sum) {
    *block = sum += *block;
    block += 64;
  };
  for (int mcu = 0; mcu < count; ++mcu) {
    for (int i = 0; i < sampling_.luma_blocks(); ++i) add(sums[0]);
    if (sampling_.components == 3) add(sums[1]), add(sums[2]);
  }
  return sums;
}

// Only a forged seek index leads to bits that are no code. They end the block.
void Reader::read_slowly(const uint8_t* data, int lane) {
  auto& [position, cursor] = lanes_[lane];
  const Codes::Slot& slot = codes_->slots()[tables_[cursor].offset / kSlotRoom];
  const uint64_t window = peek(data, position);
  const Symbol symbol = (cursor % 64 == 63 ? slot.dc : slot.ac).match(window);
  position += std::max(symbol.bits(), 1);
  // The entry before may have left its `rest` here.
  simd::store(&values_[lane][cursor + 1], uint64_t{0});
  if (symbol.ends_block()) {
    cursor = (cursor + 1) | 63;
  } else {
    const uint32_t raw = window >> (64 - symbol.bits());
    values_[lane][cursor += symbol.advance] = symbol.addend(raw) + raw;
  }
}

// Steps the lanes in turn until one meets an empty entry, and returns that one. Values go where the
// cursor points, in the order of the file: stores whose place has to be looked up cost twice as
// much.
template <int kCount>
[[gnu::flatten, gnu::noinline]] int Reader::run(const uint8_t* data) {
  // A one below the bits of a window rises as they are taken, and so counts them.
  uint64_t window[kCount];
  size_t cursor[kCount];
  const uint8_t* volatile bytes[kCount];  // Leaves the registers to the busier values.
  const auto reload = [&](auto i) {
    const size_t taken = unsigned(__builtin_ctzll(window[i]));
    const uint8_t* const from = bytes[i] + taken / 8;
    bytes[i] = from;
    window[i] = (peek(from, 0) | 1) << taken % 8;
  };
  int stopped = 0;
  const auto step = [&](auto n) {
    constexpr int i = n % kCount;
    size_t index = tables_[cursor[i]].index(window[i]);
    // Without `opaque`, GCC spends three instructions on an address for all fields.
    const auto entry = [&]() -> const Entry& { return entries_[index = opaque(index)]; };
    const size_t bits = entry().bits;
    if (bits == 0) [[unlikely]]
      return stopped = i, false;
    // This also stores `rest`. The last value overwrites that, or else the next block's first step.
    store_widened(&values_[i][cursor[i] + 1], &entry());
    cursor[i] += entry().advance;
    const uint64_t before = window[i];
    window[i] <<= bits % 64;
    values_[i][cursor[i]] = entry().addend + (before >> -bits % 64);
    cursor[i] |= entry().rest;
    return true;
  };

  unroll<kCount>([&](auto i) {
    bytes[i] = data + lanes_[i].position / 8;
    window[i] = 1 << lanes_[i].position % 8, cursor[i] = lanes_[i].cursor;
  });
  do {
    unroll<kCount>(reload);
  } while (unroll_while<kStepsPerLoad * kCount>(step));
  unroll<kCount>([&](auto i) {
    lanes_[i] = {8 * size_t(bytes[i] - data) + std::countr_zero(window[i]), cursor[i]};
  });
  return stopped;
}

int Reader::read(const uint8_t* data, int lanes) {
  while (true) {
    int lane = 0;
    unroll<kLanes>([&](auto i) {
      if (lanes == i + 1) lane = run<i + 1>(data);
    });
    if (lanes_[lane].cursor >= kEnd) return lane;
    read_slowly(data, lane);
  }
}

}  // namespace feedline::jpeg
