// Steps over coded blocks without decoding them, and notes where each one starts.
#pragma once

#include "jpeg/bitstream.h"
#include "jpeg/huffman.h"

namespace feedline::jpeg {

// Marks the start of a block that holds a bad code or more than 64 coefficients.
inline constexpr Position kFaulty = Position{1} << 31;

class Skipper {
 public:
  static constexpr int kLanes = 6;
  static constexpr Position kLongestWalk = 1 << 18;

  // Takes `begin` for the start of an MCU, and goes on to `end` or just past it, whatever it meets.
  struct Walk {
    Position begin, end;
    std::span<const Position> starts;  // What it found.
  };

  // `codes` must last until the next call.
  void prepare(const Codes& codes);

  // Does up to kLanes walks at once, which must be in order and leave no gaps.
  void walk(const uint8_t* data, std::span<Walk> walks);

  // Does one walk, and leaves the findings of the others as they are.
  void walk_alone(const uint8_t* data, Walk& walk);

 private:
  // All that a lane knows, in one number, so that one addition moves it on. From the top: the
  // index of its next note (32 bits), its position (22) and its state (10). A state is 80 x block
  // of the MCU + coefficient, plus 512 after the symbol that ends a block.
  using Cursor = uint64_t;

  // What a look-up adds to a cursor, for as many symbols as its index shows. Zero stalls the lane
  // until the slow way is taken.
  using Entry = uint16_t;

  struct Lane {
    Cursor cursor;
    uint32_t end;  // Compares with the cursor's lower half.
    int number;
  };

  static constexpr int kStates = 1024;
  static constexpr int kDcWidth = 10, kWidth = 13, kLateWidth = 9, kLastWidth = 8;
  static constexpr int kSlotRoom = TableId::room(kDcWidth) + TableId::room(kWidth) +
                                   TableId::room(kLateWidth) + TableId::room(kLastWidth);
  static constexpr size_t kNotesRoom = kLongestWalk + 328;  // One a bit, with the overshoot.

  void walk_from(int first_lane, const uint8_t* data, std::span<Walk> walks);
  template <int kCount>
  void run(const uint8_t* data, Lane* lanes, int count);
  Cursor skip_slowly(const uint8_t* data, Cursor cursor);

  // A state past a block's end stands for the next block's start. Its correction leads there, and
  // also moves on to the next note.
  std::array<Cursor, kStates> corrections_;
  std::array<TableId, kStates> tables_;
  std::array<Entry, kMaxComponents * kSlotRoom + TableId::room(1)> entries_{};
  const Codes* codes_ = nullptr;
  std::array<uint32_t, (kLanes + 1) * kNotesRoom> notes_;  // The lower halves of cursors.
};

}  // namespace feedline::jpeg
