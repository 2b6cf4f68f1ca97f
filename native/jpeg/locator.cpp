// Only the start of a restart interval is known. But a walk that begins at a wrong place falls into
// step with the true one after a few MCUs, and stays so. Lanes therefore begin at guesses, and a
// lane's findings count from the first MCU start that it shares with the walk before it.
#include "jpeg/locator.h"

namespace feedline::jpeg {
namespace {

constexpr Position kLongestWalk = 1 << 18, kShortestWalk = 1 << 12;
constexpr Position kOverlap = 1 << 11;
constexpr size_t kWalkRoom = kLongestWalk + kOverlap + Skipper::kOvershoot + 200;
constexpr size_t kKeptStarts = 1 << 21, kKeptRuns = 1 << 18;

// The most that an MCU can take, at 31 bits a coefficient.
constexpr Position kLongestMcu = kMaxMcuBlocks * 64 * 31;
static_assert(4 * kLongestMcu + 2 * kOverlap < 8 * Bitstream::kPadding);

Position place(Position start) { return start & ~kFaulty; }

}  // namespace

void Locator::prepare(const Codes& codes) {
  codes_ = &codes;
  skipper_.prepare(codes);
  for (size_t slot = 0; slot < codes.slots().size(); ++slot) {
    auto entry = dc_symbols_[slot].begin();
    for (const Symbol symbol : codes.slots()[slot].dc.symbols()) {
      if (symbol.length > kDcWidth) break;
      entry = std::fill_n(entry, 1 << (kDcWidth - symbol.length), symbol);
    }
    std::fill(entry, dc_symbols_[slot].end(), Symbol{});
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
  const std::span<const Position> found(walk.starts, walk.count);
  const auto same = std::ranges::lower_bound(found, meeting, {}, place);
  if (same == found.end() || place(*same) != meeting || (same - found.begin()) % blocks)
    return false;
  starts_.resize(known);
  starts_.insert(starts_.end(), same, found.end());
  return true;
}

// Walks about `lanes` x `length` bits further.
void Locator::extend(const uint8_t* data, Position length, int lanes) {
  Position* const room = guesses_.reserve((Skipper::kLanes + 1) * kWalkRoom);
  const Position from = place(starts_[last_mcu()]);
  Skipper::Walk walks[Skipper::kLanes];
  for (int i = 0; i < lanes; ++i) {
    const Position begin = from + i * length;
    walks[i] = {begin, begin + length + (lanes > 1 ? kOverlap : 0), room + i * kWalkRoom};
  }
  skipper_.walk(data, {walks, size_t(lanes)});
  for (const Skipper::Walk& walk : std::span(walks, lanes)) {
    // Until the guess has fallen into step, the true walk goes on alone.
    for (Position further = kOverlap / 2; !join(walk); further *= 2) {
      const Position begin = place(starts_[last_mcu()]), end = begin + further;
      if (end >= walk.end || further > kLongestWalk) break;
      Skipper::Walk alone{begin, end, room + Skipper::kLanes * kWalkRoom};
      skipper_.walk(data, {&alone, 1});
      join(alone);
    }
  }
}

// Fills starts_ for the first `wanted` of an interval's `total` blocks, and the one after them.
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
  return place(starts_[wanted]) <= end;
}

// Adds the DC differences of MCUs `first` up to `last` of the interval; false if one is faulty.
bool Locator::add_dc(const uint8_t* data, int first, int last, Run& state) const {
  const Sampling& sampling = codes_->sampling();
  const size_t blocks = sampling.blocks();
  Position flags = 0;
  for (size_t block = 0; block < blocks; ++block) {
    const Symbol* symbols = dc_symbols_[codes_->slot_of(block)].data();
    unsigned sum = 0;
    for (size_t i = first * blocks + block; i < last * blocks; i += blocks) {
      flags |= starts_[i];
      const uint64_t window = peek(data, place(starts_[i]));
      Symbol symbol = symbols[window >> (64 - kDcWidth)];
      if (!symbol.length) [[unlikely]]
        symbol = codes_->at(block, 0).match(window);
      sum += symbol.value(window);
    }
    state.dc[sampling.component_of(block)] += sum;
  }
  return !(flags & kFaulty);
}

std::span<const Run> Locator::locate(const Header& header, const Bitstream& stream, Rect mcus,
                                     int longest) {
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
      if (!add_dc(stream.data(), summed - interval_start, first, state)) return {};
      state.position = place(starts_[first * blocks]);
      state.row = row, state.column = column;
      state.count = std::min({longest, mcus.width - column, interval_end - mcu});
      runs_.push_back(state);
      if (!add_dc(stream.data(), first, first + state.count, state)) return {};
      summed = mcu + state.count;
    }
  }
  return runs_;
}

void Locator::trim() {
  if (starts_.capacity() > kKeptStarts) starts_ = std::vector<Position>();
  if (runs_.capacity() > kKeptRuns) runs_ = std::vector<Run>();
}

}  // namespace feedline::jpeg
