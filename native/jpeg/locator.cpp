// Only the start of a restart interval is known. But a walk that begins at a wrong place falls into
// step with the true one after a few MCUs, and stays so. Lanes therefore begin at guesses, and a
// lane's findings count from the first MCU start that it shares with the walk before it.
#include "jpeg/locator.h"

namespace feedline::jpeg {
namespace {

constexpr Position kOverlap = 1 << 11;
constexpr Position kShortestWalk = 1 << 12, kLongestWalk = Skipper::kLongestWalk - kOverlap;

// The most that an MCU can take, at 31 bits a coefficient.
constexpr Position kLongestMcu = kMaxMcuBlocks * 64 * 31;
static_assert(4 * kLongestMcu + 2 * kOverlap < 8 * Bitstream::kPadding);

Position place(Position start) { return start & ~kFaulty; }

[[gnu::noinline]] uint16_t dc_slowly(const Code& code, uint64_t window) {
  const Symbol symbol = code.match(window);
  const uint32_t raw = window >> (64 - symbol.bits());
  return symbol.addend(raw) + raw;
}

}  // namespace

void Locator::prepare(const Codes& codes) {
  codes_ = &codes;
  skipper_.prepare(codes);
  for (size_t slot = 0; slot < codes.slots().size(); ++slot) {
    DcEntry *const table = dc_tables_[slot].data(), *entry = table;
    for (const Symbol symbol : codes.slots()[slot].dc.symbols()) {
      if (symbol.length >= kDcWidth) break;
      const int half = 1 << (kDcWidth - symbol.length - 1);
      const uint32_t code = (entry - table) / (2 * half);
      for (const uint32_t sign : {0, 1}) {
        const uint32_t raw = code << symbol.size | sign << symbol.size >> 1;
        entry = std::fill_n(entry, half, DcEntry{uint16_t(64 - symbol.bits()), symbol.addend(raw)});
      }
    }
    std::fill(entry, table + (1 << kDcWidth), DcEntry{});
  }
}

// The index in starts_ of the last MCU that is known to start.
size_t Locator::last_mcu() const {
  const size_t last = starts_.size() - 1;
  return last - last % codes_->sampling().blocks();
}

// Continues starts_ with a walk's findings, if the two have met.
bool Locator::join(const Skipper::Walk& walk) {
  const size_t blocks = codes_->sampling().blocks(), known = last_mcu();
  const Position meeting = place(starts_[known]);
  const std::span<const Position> found = walk.starts;
  const auto same = std::ranges::lower_bound(found, meeting, {}, place);
  if (same == found.end() || place(*same) != meeting || (same - found.begin()) % blocks)
    return false;
  starts_.resize(known);
  starts_.insert(starts_.end(), same, found.end());
  return true;
}

// Walks about `lanes` x `length` bits further.
void Locator::extend(const uint8_t* data, Position length, int lanes) {
  const Position from = place(starts_[last_mcu()]);
  Skipper::Walk walks[Skipper::kLanes];
  for (int i = 0; i < lanes; ++i) {
    const Position begin = from + i * length;
    walks[i] = {begin, begin + length + (lanes > 1 ? kOverlap : 0), {}};
  }
  skipper_.walk(data, {walks, size_t(lanes)});
  for (const Skipper::Walk& walk : std::span(walks, lanes)) {
    // Until the guess has fallen into step, the true walk goes on alone.
    for (Position further = kOverlap / 2; !join(walk); further *= 2) {
      const Position begin = place(starts_[last_mcu()]), end = begin + further;
      if (end >= walk.end || further > kLongestWalk) break;
      Skipper::Walk alone{begin, end, {}};
      skipper_.walk_alone(data, alone);
      join(alone);
    }
  }
}

// Fills starts_ for the first `wanted` of an interval's `total` blocks, and the one after them.
// False if they are not all there and sound.
bool Locator::find_starts(const uint8_t* data, Position begin, Position end, size_t wanted,
                          size_t total) {
  starts_.assign(1, begin);
  Position least = 256;
  while (starts_.size() <= wanted) {
    const size_t known = last_mcu();
    const Position from = place(starts_[known]);
    if (from >= end) return false;
    // Supposes that the blocks to come are all of one size.
    const Position estimate = uint64_t{end - from} * (wanted - known) / (total - known);
    const Position ahead = estimate + least;
    const int lanes = std::clamp<int>(ahead / kShortestWalk, 1, Skipper::kLanes);
    extend(data, std::min(ahead / lanes, kLongestWalk), lanes);
    least = std::min(2 * least, 2 * kLongestMcu);
  }
  Position flags = 0;
  for (const Position start : std::span(starts_.data(), wanted)) flags |= start;
  return !(flags & kFaulty) && place(starts_[wanted]) <= end;
}

// Adds the DC differences of MCUs `first` up to `last` of the interval.
void Locator::add_dc(const uint8_t* data, int first, int last, Run& state) const {
  const Sampling& sampling = codes_->sampling();
  const Position* start = starts_.data() + first * sampling.blocks();
  const auto reader_of = [&](int block) {
    return [&, block, table = dc_tables_[codes_->slot_of(block)].data()]() -> unsigned {
      const uint64_t window = peek(data, *start++);
      const DcEntry& entry = table[window >> (64 - kDcWidth)];
      if (__builtin_expect(entry.shift != 0, 1)) return entry.addend + (window >> entry.shift);
      return dc_slowly(codes_->at(block, 0), window);
    };
  };
  const int luma_blocks = sampling.luma_blocks();
  const auto luma = reader_of(0), blue = reader_of(luma_blocks), red = reader_of(luma_blocks + 1);
  auto [y, cb, cr] = state.dc;
  if (sampling.components == 1) {
    for (int mcu = first; mcu < last; ++mcu) y += luma();
  } else {
    for (int mcu = first; mcu < last; ++mcu) {
      y += luma();
      for (int block = 1; block < luma_blocks; ++block) y += luma();
      cb += blue();
      cr += red();
    }
  }
  state.dc = {y, cb, cr};
}

std::span<const Run> Locator::locate(const Header& header, const Bitstream& stream, Rect mcus,
                                     int longest, std::vector<Position>* starts) {
  const int columns = header.mcu_columns(), period = header.mcus_per_interval();
  const size_t blocks = header.sampling.blocks();
  const int stop = (mcus.bottom() - 1) * columns + mcus.right();
  runs_.clear();
  Run state{};
  int interval_end = 0, interval_start = 0, summed = 0;
  for (int row = 0; row < mcus.height; ++row) {
    for (int column = 0; column < mcus.width; column += state.count) {
      const int mcu = (mcus.top + row) * columns + mcus.left + column;
      if (mcu >= interval_end) {
        const int interval = mcu / period;
        interval_start = summed = interval * period;
        interval_end = std::min(interval_start + period, header.mcus());
        state.dc = {};
        if (!find_starts(stream.data(), stream.begin(interval), stream.end(interval),
                         (std::min(interval_end, stop) - interval_start) * blocks,
                         (interval_end - interval_start) * blocks)) {
          return {};
        }
      }
      const int first = mcu - interval_start;
      add_dc(stream.data(), summed - interval_start, first, state);
      state.position = starts_[first * blocks];
      state.row = row, state.column = column;
      state.count = std::min({longest, mcus.width - column, interval_end - mcu});
      runs_.push_back(state);
      const auto own = starts_.begin() + first * blocks;
      if (starts) starts->insert(starts->end(), own, own + state.count * blocks);
      summed = mcu;
    }
  }
  return runs_;
}

void Locator::trim() {
  if (starts_.capacity() > kKeptStarts) starts_ = std::vector<Position>();
  if (runs_.capacity() > kKeptRuns) runs_ = std::vector<Run>();
}

}  // namespace feedline::jpeg
