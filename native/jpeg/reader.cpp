#include "jpeg/reader.h"

#include "jpeg/unroll.h"

namespace feedline::jpeg {
namespace {

constexpr int kStepsPerLoad = 3, kMaxStepBits = 18;

// A block may end at its 64th coefficient without saying so, and the next symbol then belongs to
// another code. So the first of two symbols advances at most this far, and a table of single
// symbols takes over near the end.
constexpr int kReach = 4;

// Every symbol advances, and takes at most 31 bits.
static_assert(4 * 64 * Reader::kBlocks + 8 <= Bitstream::kPadding);

}  // namespace

struct Reader::Builder {
  using Packed = uint64_t;  // Entries as numbers, so that an addition puts a symbol in front.

  // `raw` is the symbol's code and value bits; only the code and the sign matter.
  static Entry single(Symbol symbol, uint32_t raw) {
    return {uint8_t(symbol.bits()),
            0,
            uint8_t(symbol.ends_block() ? 64 : symbol.advance),
            int8_t(symbol.ends_block() ? -64 : -1),
            0,
            symbol.addend(raw)};
  }

  // Writes up to three entries too many.
  static void fill(Entry* table, int count, Entry entry) {
    const auto four = simd::splat<simd::u64x4>(std::bit_cast<Packed>(entry));
    for (int i = 0; i < count; i += 4) simd::store(table + i, four);
  }

  // Puts a symbol in front of each entry of a narrower table.
  void join(Symbol symbol, uint32_t raw, int rest, Entry* table) const {
    using simd::u64x4;
    const Entry alone = single(symbol, raw);
    const Entry front{alone.bits, uint8_t(symbol.advance - 1), symbol.advance,
                      0,          int16_t(alone.addend + raw), 0};
    const auto fallback = simd::splat<u64x4>(std::bit_cast<Packed>(alone));
    const auto prefix = simd::splat<u64x4>(Packed{raw} << 48);
    for (int i = 0; i < 1 << rest; i += 4) {
      const auto last = simd::load<u64x4>(singles + start(rest) + i);
      const u64x4 bits = last & 0xFF;
      const u64x4 joined = last + std::bit_cast<Packed>(front) - (prefix << bits);
      const auto refused = (bits == 0) | ((simd::i64x4)bits > kMaxStepBits - symbol.bits());
      simd::store(table + i, refused ? fallback : joined);
    }
  }

  void build(const Code& code, int width, int reach, Entry* table) const {
    Entry* const end = table + (1 << width);
    Entry* const begin = table;
    for (const Symbol symbol : code.symbols()) {
      if (symbol.length > width) break;
      const int spare = width - symbol.length, count = 1 << spare, rest = spare - symbol.size;
      const uint32_t lowest = (table - begin) >> spare << symbol.size, values = 1 << symbol.size;
      if (rest > 0 && !symbol.ends_block() && symbol.advance <= reach) {
        for (uint32_t i = 0; i < values; ++i) join(symbol, lowest + i, rest, table + (i << rest));
      } else if (symbol.size == 0) {
        fill(table, count, single(symbol, lowest));
      } else if (spare == 0 || symbol.bits() > kMaxStepBits) {
        fill(table, count, {});
      } else {
        fill(table, count / 2, single(symbol, lowest));
        fill(table + count / 2, count / 2, single(symbol, lowest + values / 2));
      }
      table += count;
    }
    std::fill(table, end, Entry{});
  }

  explicit Builder(const Code& ac) {
    for (int width = 1; width < kWidth; ++width) build(ac, width, 0, singles + start(width));
  }

  static constexpr int start(int width) { return (1 << width) + 4 * width; }

  Entry singles[(1 << kWidth) + 4 * kWidth];  // The AC table for each narrower index.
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
    const Builder builder(slot.ac);
    builder.build(slot.dc, kDcWidth, kReach, &entries_[tables.dc.offset]);
    builder.build(slot.ac, kWidth, kReach, &entries_[tables.ac.offset]);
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
  const auto row_start = [&](int row) {
    const int luma_rows = std::min(row, sampling_.down);
    return longest_run() * (luma_rows * sampling_.across + row - luma_rows);
  };
  for (size_t row = 0; row < row_ends_.size(); ++row) row_ends_[row] = row_start(row + 1);
  for (int block = 0; block < kBlocks; ++block) {
    const int mcu = block / sampling_.blocks(), part = block % sampling_.blocks();
    const int component = sampling_.component_of(part), across = sampling_.across;
    const int at = component ? row_start(sampling_.down + component - 1) + mcu
                             : row_start(part / across) + mcu * across + part % across;
    const Tables<kDcWidth, kWidth, kLastWidth> tables(slots_[part] * kSlotRoom);
    const int first = at / 2 * BlockPair::kSize + BlockPair::place(at % 2, 0);
    Step* const steps = &steps_[64 * block];
    for (int k = 0; k < 64; ++k) steps[k] = {tables.ac, uint16_t(first + kPlaces[k])};
    steps[0].table = tables.dc;
    for (int k = 64 - kReach; k < 64; ++k) steps[k].table = tables.last;
  }
  // An empty table stops a lane at the end of its run, so the loop needs no other check.
  std::fill(steps_.begin() + kEnd, steps_.end(),
            Step{TableId::after(kMaxComponents * kSlotRoom, 1), kEnd});
}

void Reader::start(int lane, Position position, int count) {
  lanes_[lane] = {position, size_t(kEnd - 64 * count * sampling_.blocks())};
}

void Reader::move(int from, int to) {
  lanes_[to] = lanes_[from];
  std::swap(values_[from], values_[to]);
}

int16_t* Reader::row(int lane, int row, int count) {
  const int blocks = count * (row < sampling_.down ? sampling_.across : 1);
  return &values_[lane][(row_ends_[row] - blocks) / 2 * BlockPair::kSize];
}

void Reader::discard(int lane, int count) {
  for (int i = 0; i < sampling_.down + sampling_.components - 1; ++i) {
    std::fill(row(lane, i, count), row(lane, i, 0), 0);
  }
}

std::array<uint16_t, kMaxComponents> Reader::add_dc(int lane, int count,
                                                    std::array<uint16_t, kMaxComponents> sums) {
  int16_t* const values = values_[lane];
  const Step* step = &steps_[kEnd - 64 * count * sampling_.blocks()];
  const auto add = [&](uint16_t& sum) {
    values[step->place] = sum += values[step->place];
    step += 64;
  };
  for (int mcu = 0; mcu < count; ++mcu) {
    for (int block = 0; block < sampling_.luma_blocks(); ++block) add(sums[0]);
    if (sampling_.components == 3) add(sums[1]), add(sums[2]);
  }
  return sums;
}

// Only a forged seek index leads to bits that are no code. They end the block.
[[gnu::noinline]] Reader::Entry Reader::read_slowly(uint64_t window, size_t cursor) const {
  const Symbol symbol = codes_->at(cursor / 64 % sampling_.blocks(), cursor % 64).match(window);
  return symbol.length ? Builder::single(symbol, window >> (64 - symbol.bits()))
                       : Builder::single({1, 0, 0}, window >> 63);
}

template <int kCount>
int Reader::run(const uint8_t* data, int lanes) {
  if constexpr (kCount > 1) {
    if (lanes < kCount) return run<kCount - 1>(data, lanes);
  }
  // A one below the bits of a window rises as they are taken, and so counts them.
  uint64_t window[kCount];
  size_t cursor[kCount];
  const auto reload = [&](auto i) {
    volatile size_t& stored = lanes_[i].position;  // Leaves the registers to the busier values.
    const size_t position = stored + std::countr_zero(window[i]);
    stored = position;
    window[i] = peek(data, position) | 1;
  };
  const auto take = [&](auto i, const Entry& entry) {
    const size_t bits = entry.bits;
    const uint64_t before = window[i];
    window[i] = before << bits % 64;
    values_[i][steps_[cursor[i] + entry.first_zeros].place] = entry.first_value;
    const size_t after = (cursor[i] + entry.advance) & entry.mask;
    values_[i][steps_[after - 1].place] = entry.addend + (before >> -bits % 64);
    cursor[i] = after;
  };
  const auto step = [&](auto i) {
    const Entry& entry = entries_[steps_[cursor[i]].table.index(window[i])];
    if (__builtin_expect(entry.bits != 0, 1)) {
      take(i, entry);
      return true;
    }
    if (cursor[i] >= kEnd) return false;
    reload(i);
    take(i, read_slowly(window[i], cursor[i]));
    reload(i);
    return true;
  };

  unroll<kCount>([&](auto i) { window[i] = 1, cursor[i] = lanes_[i].cursor; });
  do {
    unroll<kCount>(reload);
  } while (unroll_while<kStepsPerLoad * kCount>(
      [&](auto n) { return step(std::integral_constant<int, n % kCount>{}); }));
  int finished = 0;
  unroll<kCount>([&](auto i) {
    lanes_[i] = {lanes_[i].position + std::countr_zero(window[i]), cursor[i]};
    if (cursor[i] >= kEnd) finished = i;
  });
  return finished;
}

[[gnu::flatten]] int Reader::read(const uint8_t* data, int lanes) {
  return run<kLanes>(data, lanes);
}

}  // namespace feedline::jpeg
