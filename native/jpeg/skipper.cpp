#include "jpeg/skipper.h"

#include "jpeg/unroll.h"

namespace feedline::jpeg {
namespace {

constexpr int kStepsPerLoad = 3, kMaxStepBits = 22;
constexpr int kEndOfBlock = 128;  // Added to an entry's advance.

// A block may end at its 64th coefficient without saying so, and the next symbol then belongs to
// another code. So entries of several symbols have a limit to their advance, their reach, and
// tables of less reach take over near the end.
constexpr int kReach = 16, kLateReach = 4, kLastReach = 0;

// Entries as numbers, so that one addition puts a symbol in front of others.
using Packed = uint16_t;

Packed pack(Symbol symbol) {
  return symbol.bits() | (symbol.ends_block() ? kEndOfBlock + 1 : symbol.advance) << 8;
}

// The AC tables of every narrower index: that of w bits begins at 2^w.
struct Suffixes {
  explicit Suffixes(int reach) : reach(reach) {}

  // Writes up to 15 entries too many.
  void build(const Code& code, int width, Packed* table) const {
    using simd::i16x16;
    Packed* const end = table + (1 << width);
    for (const Symbol symbol : code.symbols()) {
      if (symbol.length > width) break;
      const int count = 1 << (width - symbol.length), rest = width - symbol.bits();
      const auto alone = simd::splat<i16x16>(symbol.bits() <= kMaxStepBits ? pack(symbol) : 0);
      if (rest <= 0 || symbol.ends_block() || symbol.advance >= reach) {
        for (int i = 0; i < count; i += 16) simd::store(table + i, alone);
      } else {
        const int period = 1 << rest;
        const auto limit = simd::splat<i16x16>(reach << 8 | 0xFF);
        const auto most = simd::splat<i16x16>(kMaxStepBits);
        for (int i = 0; i < count; i += 16) {
          const auto joined = (i16x16)(simd::load<simd::u16x16>(of(rest) + (i & (period - 1))) +
                                       (simd::u16x16)alone);
          const auto refused = ((joined & 0x7FFF) > limit) | ((joined & 0xFF) > most);
          simd::store(table + i, refused ? alone : joined);
        }
      }
      table += count;
    }
    std::fill(table, end, 0);
  }

  void build_below(const Code& ac, int width) {
    for (int narrower = 1; narrower < width; ++narrower) {
      Packed* table = of(narrower);
      build(ac, narrower, table);
      for (int i = 1 << narrower; i < 16; ++i) table[i] = table[i - (1 << narrower)];
    }
  }

  // Short tables repeat to fill a vector.
  Packed* of(int width) { return tables + (1 << width) + 32 * width; }
  const Packed* of(int width) const { return tables + (1 << width) + 32 * width; }

  int reach;
  Packed tables[(1 << 13) + 32 * 14];
};

}  // namespace

struct Skipper::Lane {
  Walk* walk;
  size_t position, state;
  Position* next;
};

void Skipper::prepare(const Codes& codes) {
  codes_ = &codes;
  struct Tables {
    TableId dc, ac, late, last;
  } tables[kMaxComponents];

  int start = 0;
  for (size_t i = 0; i < codes.slots().size(); ++i) {
    const Codes::Slot& slot = codes.slots()[i];
    const auto add = [&](const Suffixes& suffixes, const Code& code, int width) {
      const TableId id = TableId::after(start, width);
      suffixes.build(code, width, &entries_[id.offset]);
      start += TableId::room(width);
      return id;
    };
    Suffixes early(kReach), late(kLateReach);
    early.build_below(slot.ac, kWidth);
    late.build_below(slot.ac, kLateWidth);
    tables[i].dc = add(early, slot.dc, kDcWidth);
    tables[i].ac = add(early, slot.ac, kWidth);
    tables[i].late = add(late, slot.ac, kLateWidth);
    tables[i].last = add(Suffixes(kLastReach), slot.ac, kLastWidth);
  }

  const TableId overrun = TableId::after(kMaxComponents * kSlotRoom, 1);
  const int blocks = codes.sampling().blocks();
  for (int block = 0; block < blocks; ++block) {
    const Tables& own = tables[codes.slot_of(block)];
    const int following = (block + 1) % blocks;
    const State next{tables[codes.slot_of(following)].dc, uint16_t(following * kStates), 1};
    State* states = &states_[block * kStates];
    states[0] = {own.dc, uint16_t(block * kStates), 1};
    for (int k = 1; k < 64; ++k) {
      const TableId table = k + kReach <= 64 ? own.ac : k + kLateReach <= 64 ? own.late : own.last;
      states[k] = {table, uint16_t(block * kStates + k), 0};
    }
    states[64] = next;
    std::fill_n(states + 65, 15, State{overrun, next.proper, 0});
    std::fill_n(states + kEndOfBlock + 1, 64, next);
  }
}

// A fault takes one bit and ends the block, so that a lane that began at a wrong guess goes on.
[[gnu::noinline]] Skipper::Entry Skipper::skip_slowly(const uint8_t* data, Position position,
                                                      size_t state, Position* next) const {
  const State& now = states_[state];
  const bool overrun = !now.starts_block && now.proper != state;
  const Symbol symbol =
      codes_->at(now.proper / kStates, now.proper % kStates).match(peek(data, position));
  if (symbol.length && !overrun) return pack(symbol);
  next[-1] |= kFaulty;
  return overrun ? 1 : pack(Symbol{1, 0, 0});
}

// Each look-up waits for the one before, so one walk leaves the core mostly idle. Stepping several
// in turn fills the gaps.
template <int kCount>
void Skipper::run(const uint8_t* data, Lane* lanes) const {
  size_t position[kCount], state[kCount];
  Position* next[kCount];
  unroll<kCount>([&](auto i) {
    position[i] = lanes[i].position, state[i] = lanes[i].state, next[i] = lanes[i].next;
  });
  while (true) {
    ptrdiff_t nearest = PTRDIFF_MAX;
    unroll<kCount>(
        [&](auto i) { nearest = std::min<ptrdiff_t>(nearest, lanes[i].walk->end - position[i]); });
    if (nearest <= 0) break;
    for (int turns = nearest / (kStepsPerLoad * 31) + 1; turns > 0; --turns) {
      uint64_t window[kCount];
      unroll<kCount>([&](auto i) { window[i] = peek(data, position[i]); });
      unroll<kStepsPerLoad * kCount>([&](auto step) {
        constexpr int i = step % kCount;
        const State& now = states_[state[i]];
        *next[i] = position[i];
        next[i] += now.starts_block;
        size_t entry = entries_[now.table.index(window[i])];
        if (entry) [[likely]] {
          window[i] <<= entry % 64;
          position[i] += entry & 0xFF;
        } else {
          entry = skip_slowly(data, position[i], state[i], next[i]);
          position[i] += entry & 0xFF;
          window[i] = peek(data, position[i]);
        }
        state[i] = now.proper + (entry >> 8);
      });
    }
  }
  int left = 0;
  unroll<kCount>([&](auto i) {
    Walk* walk = lanes[i].walk;
    walk->count = next[i] - walk->starts;
    if (position[i] < walk->end) lanes[left++] = {walk, position[i], state[i], next[i]};
  });
  resume<kCount - 1>(data, lanes, left);
}

template <int kMost>
void Skipper::resume(const uint8_t* data, Lane* lanes, int count) const {
  if constexpr (kMost > 0) {
    count == kMost ? run<kMost>(data, lanes) : resume<kMost - 1>(data, lanes, count);
  }
}

[[gnu::flatten]] void Skipper::walk(const uint8_t* data, std::span<Walk> walks) const {
  Lane lanes[kLanes];
  int count = 0;
  for (Walk& walk : walks) lanes[count++] = {&walk, walk.begin, 0, walk.starts};
  resume<kLanes>(data, lanes, count);
}

}  // namespace feedline::jpeg
