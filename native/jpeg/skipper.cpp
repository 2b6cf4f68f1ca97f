#include "jpeg/skipper.h"

#include "jpeg/unroll.h"

namespace feedline::jpeg {
namespace {

constexpr int kStepsPerLoad = 3, kMaxStepBits = 22;
constexpr int kStateBits = 10, kBlockStates = 80, kEndOfBlock = 512;
constexpr uint32_t kStateMask = (1 << kStateBits) - 1;
constexpr uint32_t kFaultyNote = kStateMask;  // No lane is ever in this state.
constexpr uint64_t kNextNote = uint64_t{1} << 32;

// A block may end at its 64th coefficient without saying so, and the next symbol then belongs to
// another code. So entries of several symbols have a limit to their advance, their reach, and
// tables of less reach take over near the end.
constexpr int kReach = 16, kLateReach = 4, kLastReach = 0;

uint16_t pack(Symbol symbol) {
  return symbol.bits() << kStateBits | (symbol.ends_block() ? kEndOfBlock + 1 : symbol.advance);
}

// Builds a table by putting each symbol in front of the AC table for the bits that it leaves.
class Builder {
 public:
  // `widest` is the most bits that a first symbol may leave.
  Builder(const Code& ac, int widest, int reach) : reach_(reach) {
    for (int width = 1; width <= widest; ++width) {
      uint16_t* table = narrower_ + start(width);
      build(ac, width, table);
      // A short table repeats to fill a vector.
      for (int i = 1 << width; i < 16; ++i) table[i] = table[i - (1 << width)];
    }
  }

  // Writes up to 15 entries too many.
  void build(const Code& code, int width, uint16_t* table) const {
    using simd::i16x16, simd::u16x16;
    uint16_t* const end = table + (1 << width);
    for (const Symbol symbol : code.symbols()) {
      if (symbol.length > width) break;
      const int count = 1 << (width - symbol.length), rest = width - symbol.bits();
      const auto alone = simd::splat<u16x16>(symbol.bits() <= kMaxStepBits ? pack(symbol) : 0);
      if (rest <= 0 || symbol.ends_block() || symbol.advance >= reach_) {
        for (int i = 0; i < count; i += 16) simd::store(table + i, alone);
      } else {
        const uint16_t* const after = narrower_ + start(rest);
        const int16_t reach = reach_;
        for (int i = 0; i < count; i += 16) {
          const auto more = simd::load<u16x16>(after + (i & ((1 << rest) - 1))),
                     joined = alone + more;
          const i16x16 spare = (reach - (i16x16)(joined & (kEndOfBlock - 1))) |
                               (kMaxStepBits - (i16x16)(joined >> kStateBits));
          simd::store(table + i, joined - (more & (u16x16)(spare >> 15)));
        }
      }
      table += count;
    }
    std::fill(table, end, 0);
  }

 private:
  static constexpr int start(int width) { return (1 << width) + 32 * width; }

  int reach_;
  uint16_t narrower_[(1 << 13) + 32 * 13];
};

}  // namespace

void Skipper::prepare(const Codes& codes) {
  codes_ = &codes;
  struct Tables {
    TableId dc, ac, late, last;
  } tables[kMaxComponents];

  int start = 0;
  const auto add = [&](const Builder& builder, const Code& code, int width) {
    const TableId id = TableId::after(start, width);
    builder.build(code, width, &entries_[id.offset]);
    start += TableId::room(width);
    return id;
  };
  for (Tables* own = tables; const Codes::Slot& slot : codes.slots()) {
    const int fewest = slot.ac.fewest_bits();
    const Builder early(slot.ac, std::max(kWidth - fewest, kDcWidth - slot.dc.fewest_bits()),
                        kReach);
    own->dc = add(early, slot.dc, kDcWidth);
    own->ac = add(early, slot.ac, kWidth);
    own->late = add(Builder(slot.ac, kLateWidth - fewest, kLateReach), slot.ac, kLateWidth);
    own++->last = add(Builder(slot.ac, 0, kLastReach), slot.ac, kLastWidth);
  }

  const TableId empty = TableId::after(kMaxComponents * kSlotRoom, 1);
  const int blocks = codes.sampling().blocks();
  for (int block = 0; block < blocks; ++block) {
    const Tables& own = tables[codes.slot_of(block)];
    const int first = block * kBlockStates, following = (block + 1) % blocks;
    TableId* const ids = &tables_[first];
    ids[0] = own.dc;
    std::fill(ids + 1, ids + 65 - kReach, own.ac);
    std::fill(ids + 65 - kReach, ids + 65 - kLateReach, own.late);
    std::fill(ids + 65 - kLateReach, ids + 64, own.last);
    std::fill(ids + 65, ids + kBlockStates, empty);
    std::fill_n(&corrections_[first], kBlockStates, 0);
    const auto end_at = [&, dc = tables[codes.slot_of(following)].dc](int state) {
      tables_[state] = dc;
      corrections_[state] = kNextNote + following * kBlockStates - state;
    };
    end_at(first + 64);
    for (int k = 1; k <= 64; ++k) end_at(first + kEndOfBlock + k);
  }
}

// A fault takes one bit and ends the block, so that a lane that began at a wrong guess goes on.
[[gnu::noinline]] Skipper::Cursor Skipper::skip_slowly(const uint8_t* data, Cursor cursor) {
  const int block = (cursor & kStateMask) / kBlockStates, k = (cursor & kStateMask) % kBlockStates;
  if (k < 64) {
    const Symbol symbol = codes_->at(block, k).match(peek(data, uint32_t(cursor) >> kStateBits));
    if (symbol.length) return cursor + pack(symbol);
  }
  notes_[cursor / kNextNote - 1] |= kFaultyNote;
  return cursor - k + pack({1, 0, 0});
}

// Each look-up waits for the one before, so one walk leaves the core mostly idle. Stepping several
// in turn fills the gaps. Lanes that have reached their end go to the back.
template <int kCount>
void Skipper::run(const uint8_t* data, Lane* lanes, int count) {
  if (count == kCount) {
    Cursor cursor[kCount];
    uint64_t window[kCount];
    unroll<kCount>([&](auto i) { cursor[i] = lanes[i].cursor; });
    const auto step = [&](auto i) {
      const size_t state = cursor[i] & kStateMask;
      notes_[cursor[i] / kNextNote] = cursor[i];
      const size_t entry = entries_[tables_[state].index(window[i])];
      cursor[i] += corrections_[state];
      cursor[i] += entry;
      window[i] <<= entry >> kStateBits;
      return entry;
    };
    do {
      unroll<kCount>([&](auto i) { window[i] = peek(data, uint32_t(cursor[i]) >> kStateBits); });
      unroll<kStepsPerLoad - 1>([&](auto) { unroll<kCount>(step); });
      unroll<kCount>([&](auto i) {
        if (__builtin_expect(step(i) == 0, 0)) cursor[i] = skip_slowly(data, cursor[i]);
      });
    } while (unroll_while<kCount>(
        [&](auto i) { return __builtin_expect(uint32_t(cursor[i]) < lanes[i].end, 1); }));
    unroll<kCount>([&](auto i) { lanes[i].cursor = cursor[i]; });
    const auto unfinished = [](const Lane& lane) { return uint32_t(lane.cursor) < lane.end; };
    count = std::partition(lanes, lanes + kCount, unfinished) - lanes;
  }
  if constexpr (kCount > 1) run<kCount - 1>(data, lanes, count);
}

[[gnu::flatten]] void Skipper::walk_from(int first_lane, const uint8_t* data,
                                         std::span<Walk> walks) {
  static_assert((kLanes + 1) * kLongestWalk < 1 << (32 - kStateBits));
  const Position origin = walks[0].begin / 8 * 8;
  const int ended = (codes_->sampling().blocks() - 1) * kBlockStates + 64;
  Lane lanes[kLanes];
  int count = 0;
  for (const Walk& walk : walks) {
    const Position begin = walk.begin - origin,
                   length = std::min(walk.end - walk.begin, kLongestWalk);
    lanes[count] = {(first_lane + count) * kNotesRoom * kNextNote + (begin << kStateBits) + ended,
                    (begin + length) << kStateBits, count};
    ++count;
  }
  run<kLanes>(data + origin / 8, lanes, count);
  for (const Lane& lane : std::span(lanes, count)) {
    const std::span notes(&notes_[(first_lane + lane.number) * kNotesRoom],
                          &notes_[lane.cursor / kNextNote]);
    for (uint32_t& note : notes) {
      note = (origin + (note >> kStateBits)) | ((note & kStateMask) == kFaultyNote ? kFaulty : 0);
    }
    walks[lane.number].starts = notes;
  }
}

void Skipper::walk(const uint8_t* data, std::span<Walk> walks) { walk_from(0, data, walks); }

void Skipper::walk_alone(const uint8_t* data, Walk& walk) { walk_from(kLanes, data, {&walk, 1}); }

}  // namespace feedline::jpeg
