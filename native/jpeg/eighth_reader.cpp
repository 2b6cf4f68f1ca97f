#include "jpeg/eighth_reader.h"

#include "jpeg/reduced_idct.h"

namespace feedline::jpeg {

EighthReader::Entry EighthReader::entry_of(Symbol symbol, uint64_t window) {
  // The end of a block puts a zero in the next place.
  return {uint8_t(symbol.bits()), uint8_t(symbol.ends_block() ? 65 : symbol.advance),
          symbol.addend(window >> -symbol.bits() % 64u)};
}

void EighthReader::Table::assign(const Code& source) {
  code = &source;
  size_t index = 0;
  for (const Symbol symbol : source.symbols()) {
    if (symbol.length >= kWidth) break;  // The index must show the value's sign too.
    const size_t half = 1 << (kWidth - symbol.length - 1);
    for (int sign = 0; sign < 2; ++sign, index += half) {
      std::fill_n(&entries[index], half, entry_of(symbol, uint64_t{index} << (64 - kWidth)));
    }
  }
  std::fill(entries.begin() + index, entries.end(), Entry{});
}

inline EighthReader::Entry EighthReader::Table::match(uint64_t window) const {
  const Entry entry = entries[window >> (64 - kWidth)];
  return __builtin_expect(entry.bits != 0, 1) ? entry : entry_of(code->match(window), window);
}

void EighthReader::prepare(const Codes& codes) {
  codes_ = &codes;
  for (size_t slot = 0; slot < codes.slots().size(); ++slot) {
    dc_[slot].assign(codes.slots()[slot].dc);
    ac_[slot].assign(codes.slots()[slot].ac);
  }
}

// Each round takes one symbol from every unfinished block. No look-up then waits for the one
// before, and no branch depends on where a block ends.
void EighthReader::read_ac(const uint8_t* data, const Table& table, int count) {
  for (Block* end = blocks_.data() + count; end != blocks_.data();) {
    Block* kept = blocks_.data();
    for (const Block block : std::span(blocks_.data(), end)) {
      const uint64_t window = peek(data, block.position);
      const Entry entry = table.match(window);
      const uint16_t last = block.last + entry.advance;
      values_[block.values + kPlaces[last % 64]] = entry.addend + (window >> -entry.bits % 64u);
      *kept = {block.position + entry.bits, block.values, last};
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
      const uint64_t window = peek(data, start);
      const Entry entry = table.match(window);
      dc += entry.addend + (window >> -entry.bits % 64u);
      return start + entry.bits;
    };
    for (int mcu = 0; mcu < count; ++mcu) {
      const Position* start = starts + mcu * blocks + first;
      if (plane.side == 2) {
        const int at = mcu + count % 2;
        const uint16_t place = at / 2 * BlockPair::kSize + at % 2 * BlockPair::place(1, 0);
        blocks_[mcu] = {add_dc(*start), place, 0};
        values_[place] = dc;
        continue;
      }
      for (int y = 0; y < down; ++y) {
        for (int x = 0; x < across; ++x) {
          add_dc(*start++);
          corner[y * plane.stride + mcu * across + x] = mean_of_block(dc, step);
        }
      }
    }
    if (plane.side == 2) {
      read_ac(data, ac_[slot], count);
      transform_reduced(2, values_, count, steps[i], corner, plane.stride);
    }
  }
}

}  // namespace feedline::jpeg
