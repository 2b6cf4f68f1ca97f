// Steps over coded blocks without decoding them, and notes where each one starts.
#pragma once

#include "jpeg/bitstream.h"
#include "jpeg/huffman.h"

namespace feedline::jpeg {

// Marks the start of a block that holds a bad code or more than 64 coefficients.
inline constexpr Position kFaulty = Position{1} << 31;

class Skipper {
 public:
  static constexpr int kLanes = 4;
  // A walk passes its end by fewer bits than this.
  static constexpr Position kOvershoot = 128;

  // Takes `begin` for the start of an MCU, and goes on whatever it meets.
  struct Walk {
    Position begin, end;
    Position* starts;  // Room for one a bit, up to the overshoot.
    size_t count = 0;
  };

  // `codes` must last until the next call.
  void prepare(const Codes& codes);

  // Does up to kLanes walks at once.
  void walk(const uint8_t* data, std::span<Walk> walks) const;

 private:
  // What one look-up passes, which is as many symbols as its index shows: their bits in the low
  // byte and their advance in the high one. Zero when the slow way is needed.
  using Entry = uint16_t;

  // A lane is in state kStates x block of the MCU + coefficient. Adding an entry's advance may
  // lead past the block's end; such a state stands for the start of the next block.
  struct State {
    TableId table;
    uint16_t proper;
    uint32_t starts_block;
  };

  struct Lane;

  static constexpr int kStates = 256;
  static constexpr int kDcWidth = 10, kWidth = 12, kLateWidth = 9, kLastWidth = 8;
  static constexpr int kSlotRoom = TableId::room(kDcWidth) + TableId::room(kWidth) +
                                   TableId::room(kLateWidth) + TableId::room(kLastWidth);

  Entry skip_slowly(const uint8_t* data, Position position, size_t state, Position* next) const;
  template <int kCount>
  void run(const uint8_t* data, Lane* lanes) const;
  template <int kMost>
  void resume(const uint8_t* data, Lane* lanes, int count) const;

  std::array<State, kMaxMcuBlocks * kStates> states_;
  std::array<Entry, kMaxComponents * kSlotRoom + TableId::room(1)> entries_{};
  const Codes* codes_ = nullptr;
};

}  // namespace feedline::jpeg
