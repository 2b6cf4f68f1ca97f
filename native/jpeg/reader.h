// Decodes the coefficients of several runs at once.
#pragma once

#include "jpeg/bitstream.h"
#include "jpeg/huffman.h"
#include "jpeg/idct.h"

namespace feedline::jpeg {

class Reader {
 public:
  static constexpr int kLanes = 5;
  static constexpr int kBlocks = 48;  // Of a run, at most: whole MCUs of any sampling.

  // `codes` must last until the next call.
  void prepare(const Codes& codes);
  int longest_run() const { return kBlocks / sampling_.blocks(); }

  // Gives a lane `count` MCUs to read.
  void start(int lane, Position position, int count);

  // Steps lanes 0 up to `lanes` until one of them has read its run, and returns that one.
  int read(const uint8_t* data, int lanes);

  // Lets a lane that has finished and been emptied take over the work of another.
  void move(int from, int to);

  // A row of blocks of a finished run of `count` MCUs. Rows 0 up to `down` are luma; one for
  // each other component follows. Each must be transformed, which clears it for the next run.
  BlockRow row(int lane, int row, int count);

  // Clears a finished run that is not wanted.
  void discard(int lane, int count);

  // Turns the DC differences of a finished run into values, and returns the sums after it.
  std::array<uint16_t, kMaxComponents> add_dc(int lane, int count,
                                              std::array<uint16_t, kMaxComponents> sums);

  // Where a finished run ended.
  size_t position(int lane) const { return lanes_[lane].position; }

 private:
  static constexpr int kFront = 3;

  // One to four symbols. The index shows all of those in front, and the code and sign of the last,
  // whose value is then the raw bits plus a constant.
  struct Entry {
    int8_t front[kFront];  // The next coefficients, as far as they come before the last symbol.
    uint8_t rest;          // 63 at the end of a block, to lead to its last coefficient; else 0.
    uint8_t bits;          // 0 when the slow way is needed.
    uint8_t advance;
    uint16_t addend;
  };

  // A cursor is 64 x block + coefficient, for the coefficient that was read last. Blocks count
  // from one.
  struct Lane {
    size_t position, cursor;
  };

  struct Builder;

  static constexpr int kEnd = 64 * kBlocks + 63;  // Every run ends at this cursor.
  static constexpr int kDcWidth = 10, kWidth = 12, kLastWidth = 8;
  static constexpr int kSlotRoom =
      TableId::room(kDcWidth) + TableId::room(kWidth) + TableId::room(kLastWidth);

  void lay_out();
  int16_t* first_block(int lane, int count);

  void read_slowly(const uint8_t* data, int lane);
  template <int kCount>
  int run(const uint8_t* data);

  std::array<TableId, kEnd + 65> tables_;  // For the symbol after each cursor.
  alignas(64) std::array<Entry, kMaxComponents * kSlotRoom + TableId::room(1)> entries_{};
  alignas(64) int16_t values_[kLanes][kEnd + 65] = {};  // In the order of the file.
  std::array<Lane, kLanes> lanes_;
  Sampling sampling_;
  std::array<int, kMaxMcuBlocks> slots_{};
  const Codes* codes_ = nullptr;
};

}  // namespace feedline::jpeg
