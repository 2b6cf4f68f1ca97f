// Decodes at an eighth of the size, from the starts of the blocks. A block then gives one pixel,
// for which its first symbol is enough. Only 4:2:0 chroma gives 2x2 pixels, and is read whole.
#pragma once

#include "jpeg/idct.h"
#include "jpeg/locator.h"
#include "jpeg/window_buffer.h"

namespace feedline::jpeg {

class EighthReader {
 public:
  static constexpr int kLongestRun = 128;

  // `codes` must last until the next call.
  void prepare(const Codes& codes);

  // `starts` has the positions of the run's blocks, which must be sound.
  void draw(const uint8_t* data, const Run& run, const Position* starts,
            std::span<const BlockPair> steps, const WindowBuffer& buffer);

 private:
  static constexpr int kWidth = 10;

  struct Entry {
    uint8_t bits;     // 0 when the slow way is needed.
    uint8_t advance;  // 64 at the end of a block.
    uint16_t addend;
  };

  struct Table {
    void assign(const Code& source);

    const Code* code;
    std::array<Entry, 1 << kWidth> entries;
  };

  // A block that has symbols left.
  struct Block {
    Position position;
    uint32_t last;  // The coefficient that was read last.
    int16_t* values;
  };

  class Cursor;

  static Entry entry_of(Symbol symbol, uint64_t window);
  void read_ac(const uint8_t* data, const Table& table, int count);

  const Codes* codes_ = nullptr;
  std::array<Table, kMaxComponents> dc_, ac_;
  std::array<Block, kLongestRun> blocks_;
  alignas(64) int16_t values_[64 * kLongestRun] = {};
};

}  // namespace feedline::jpeg
