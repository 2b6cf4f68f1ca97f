// Decodes the coefficients of several runs at once, straight into the order of the transform.
#pragma once

#include "jpeg/bitstream.h"
#include "jpeg/huffman.h"
#include "jpeg/idct.h"

namespace feedline::jpeg {

class Reader {
 public:
  static constexpr int kLanes = 4;
  static constexpr int kBlocks = 48;  // Of a run, at most: an even number of MCUs of any sampling.

  // `codes` must last until the next call.
  void prepare(const Codes& codes);
  int longest_run() const { return kBlocks / sampling_.blocks(); }

  // Gives a lane `count` MCUs to read.
  void start(int lane, Position position, int count);

  // Steps lanes 0 up to `lanes` until one of them has read its run, and returns that one.
  int read(const uint8_t* data, int lanes);

  // Lets a lane that has finished and been emptied take over the work of another.
  void move(int from, int to);

  // A row of blocks of a finished run of `count` MCUs, as `transform` takes it. Rows 0 up to
  // `down` are luma; one for each other component follows. The caller must clear them.
  int16_t* row(int lane, int row, int count);

  // Clears a finished run that is not wanted.
  void discard(int lane, int count);

  // Turns the DC differences of a finished run into values, and returns the sums after it.
  std::array<uint16_t, kMaxComponents> add_dc(int lane, int count,
                                              std::array<uint16_t, kMaxComponents> sums);

  // Where a finished run ended.
  size_t position(int lane) const { return lanes_[lane].position; }

 private:
  // One or two symbols. The index shows all of the first, and the code and sign of the last, whose
  // value is then the raw bits plus a constant.
  struct Entry {
    uint8_t bits;  // 0 when the slow way is needed.
    uint8_t first_zeros;
    uint8_t advance;
    int8_t mask;  // Rounds down to the start of a block, after its end.
    int16_t first_value;
    uint16_t addend;
  };

  // For each cursor, which is 64 x block + coefficient.
  struct Step {
    TableId table;
    uint16_t place;
  };

  struct Lane {
    size_t position, cursor;
  };

  struct Builder;

  static constexpr int kEnd = 64 * kBlocks;  // Every run ends at this cursor.
  static constexpr int kDcWidth = 9, kWidth = 11, kLastWidth = 8;
  static constexpr int kSlotRoom =
      TableId::room(kDcWidth) + TableId::room(kWidth) + TableId::room(kLastWidth);

  void lay_out();

  Entry read_slowly(uint64_t window, size_t cursor) const;
  template <int kCount>
  int run(const uint8_t* data, int lanes);

  std::array<Step, kEnd + 64> steps_;
  std::array<Entry, kMaxComponents * kSlotRoom + TableId::room(1)> entries_{};
  alignas(64) int16_t values_[kLanes][kEnd + BlockPair::kSize] = {};
  std::array<int, 4> row_ends_;  // In blocks.
  std::array<Lane, kLanes> lanes_;
  Sampling sampling_;
  std::array<int, kMaxMcuBlocks> slots_{};
  const Codes* codes_ = nullptr;
};

}  // namespace feedline::jpeg
