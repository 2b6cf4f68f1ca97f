#include "jpeg/eighth_reader.h"

#include "jpeg/reduced_idct.h"
#include "jpeg/unroll.h"

namespace feedline::jpeg {
namespace {

constexpr int kStepsPerLoad = 3, kMaxStepBits = 19;

// As kPlaces. Symbols from a block's end on go to a coefficient that the 2x2 transform ignores.
constexpr auto kPlacesPastEnd = [] {
  constexpr int kIgnored = 39;
  static_assert(kZigzag[kIgnored] == 4 * 8 + 4);
  std::array<uint16_t, 64 + 64 * kStepsPerLoad> places{};
  for (size_t k = 0; k < places.size(); ++k) places[k] = kPlaces[k < 64 ? k : kIgnored];
  return places;
}();

}  // namespace

// Takes up to kStepsPerLoad symbols from a position on.
class EighthReader::Cursor {
 public:
  Cursor(const uint8_t* data, size_t position)
      : position(position), data_(data), window_(peek(data, position)) {}

  // Gives the symbol's value.
  [[gnu::always_inline]] uint16_t take(const Table& table, size_t& coefficient) {
    const Entry& entry = table.entries[window_ >> (64 - kWidth)];
    if (__builtin_expect(entry.bits != 0, 1)) return take(entry, coefficient);
    window_ = peek(data_, position);
    const uint16_t value = take(entry_of(table.code->match(window_), window_), coefficient);
    window_ = peek(data_, position);
    return value;
  }

  size_t position;

 private:
  [[gnu::always_inline]] uint16_t take(const Entry& entry, size_t& coefficient) {
    const size_t bits = entry.bits;
    const uint16_t value = entry.addend + (window_ >> -bits % 64);
    window_ <<= bits;
    position += bits;
    coefficient += entry.advance;
    return value;
  }

  const uint8_t* data_;
  uint64_t window_;
};

EighthReader::Entry EighthReader::entry_of(Symbol symbol, uint64_t window) {
  return {uint8_t(symbol.bits()), uint8_t(symbol.ends_block() ? 64 : symbol.advance),
          symbol.addend(window >> -symbol.bits() % 64u)};
}

void EighthReader::Table::assign(const Code& source) {
  code = &source;
  size_t index = 0;
  for (const Symbol symbol : source.symbols()) {
    if (symbol.length >= kWidth) break;  // The index must show the value's sign too.
    const size_t half = 1 << (kWidth - symbol.length - 1);
    for (int sign = 0; sign < 2; ++sign, index += half) {
      const Entry entry = entry_of(symbol, uint64_t{index} << (64 - kWidth));
      std::fill_n(&entries[index], half, entry.bits <= kMaxStepBits ? entry : Entry{});
    }
  }
  std::fill(entries.begin() + index, entries.end(), Entry{});
}

void EighthReader::prepare(const Codes& codes) {
  codes_ = &codes;
  for (size_t slot = 0; slot < codes.slots().size(); ++slot) {
    dc_[slot].assign(codes.slots()[slot].dc);
    ac_[slot].assign(codes.slots()[slot].ac);
  }
}

// Each round takes a few symbols from every unfinished block. The look-ups of many blocks then
// overlap, and no branch depends on where a block ends.
void EighthReader::read_ac(const uint8_t* data, const Table& table, int count) {
  for (Block* end = blocks_.data() + count; end != blocks_.data();) {
    Block* kept = blocks_.data();
    for (const Block block : std::span(blocks_.data(), end)) {
      Cursor cursor(data, block.position);
      size_t last = block.last;
      unroll<kStepsPerLoad>([&](auto) {
        const uint16_t value = cursor.take(table, last);
        block.values[kPlacesPastEnd[last]] = value;
      });
      *kept = {Position(cursor.position), uint32_t(last), block.values};
      kept += last < 63;
    }
    end = kept;
  }
}

void EighthReader::draw(const uint8_t* data, const Run& run, const Position* starts,
                        std::span<const BlockPair> steps, const WindowBuffer& buffer) {
  const Sampling sampling = codes_->sampling();
  const int count = run.count, blocks = sampling.blocks();
  for (int i = 0; i < sampling.components; ++i) {
    const int down = i ? 1 : sampling.down, across = i ? 1 : sampling.across;
    const int first = i ? sampling.luma_blocks() + i - 1 : 0, slot = codes_->slot_of(first);
    const WindowBuffer::Plane plane = buffer.component(i);
    uint8_t* const corner = plane.block(run.row * down, run.column * across);
    const int16_t step = steps[i].values[0];
    uint16_t dc = run.dc[i];
    const auto add_dc = [&, &table = dc_[slot]](Position start) {
      Cursor cursor(data, start);
      size_t coefficient = 0;
      dc += cursor.take(table, coefficient);
      return Position(cursor.position);
    };
    const Position* start = starts + first;
    const auto draw_means = [&]<int kDown, int kAcross>() {
      for (int mcu = 0; mcu < count; ++mcu, start += blocks) {
        unroll<kDown * kAcross>([&](auto n) {
          add_dc(start[n]);
          corner[n / kAcross * plane.stride + mcu * kAcross + n % kAcross] =
              mean_of_block(dc, step);
        });
      }
    };
    if (plane.side == 2) {
      for (int mcu = 0; mcu < count; ++mcu, start += blocks) {
        const int at = mcu + count % 2;
        int16_t* const values =
            &values_[at / 2 * BlockPair::kSize + at % 2 * BlockPair::place(1, 0)];
        blocks_[mcu] = {add_dc(*start), 0, values};
        values[0] = dc;
      }
      read_ac(data, ac_[slot], count);
      transform_to_2x2(values_, count, steps[i], corner, plane.stride);
      std::fill_n(values_, divide_up(count, 2) * BlockPair::kSize, 0);
    } else if (down == 2) {
      draw_means.operator()<2, 2>();
    } else if (across == 2) {
      draw_means.operator()<1, 2>();
    } else {
      draw_means.operator()<1, 1>();
    }
  }
}

}  // namespace feedline::jpeg
