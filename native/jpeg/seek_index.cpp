// An index is a Head, the marks row by row, 8 zero bytes, and the CRC-32C of all that. A mark has
// four fields, packed from the top bit down: its bit position in the scan as stored, stuffing
// included, and the three DC sums, each less its base.
#include "jpeg/seek_index.h"

#include <cstring>
#include <utility>

#include "jpeg/decoder.h"
#include "records/crc32c.h"

namespace feedline::jpeg {
namespace {

constexpr int kFields = 1 + kMaxComponents;
constexpr int kMcusForEachMark = 3;  // Closer marks would save next to nothing.

struct Head {
  uint16_t version, marks_in_row;
  uint32_t scan_bytes;
  std::array<uint8_t, kFields> widths;
  std::array<int16_t, kMaxComponents> bases;
  uint16_t columns;

  size_t mark_bits() const { return widths[0] + widths[1] + widths[2] + widths[3]; }

  // Marks are closer on the left, where most crops begin.
  int column_of(int64_t mark) const {
    const int64_t marks = marks_in_row;
    return columns * mark * (mark + marks) / (2 * marks * marks);
  }
};
static_assert(std::has_unique_object_representations_v<Head>);

constexpr size_t kFrameBytes = sizeof(Head) + sizeof(uint64_t) + sizeof(uint32_t);

size_t index_bytes(const Head& head, size_t rows) {
  return kFrameBytes + (rows * head.marks_in_row * head.mark_bits() + 7) / 8;
}

uint32_t checksum(Bytes index) { return records::crc32c(index.first(index.size() - 4)); }

// Turns rising positions in the plain bits of a sound scan into positions in its stored bytes.
class StoredPositions {
 public:
  explicit StoredPositions(Bytes scan) : scan_(scan) {}

  Position of(Position plain) {
    while (true) {
      const size_t ahead = plain / 8 - plain_;
      const auto* full = static_cast<const uint8_t*>(std::memchr(&scan_[stored_], 0xFF, ahead + 1));
      const size_t before = full ? full - &scan_[stored_] : ahead;
      plain_ += before, stored_ += before;
      if (!full || (before == ahead && full[1] == 0)) return 8 * stored_ + plain % 8;
      plain_ += full[1] == 0;
      stored_ += full[1] == 0xFF ? 1 : 2;
    }
  }

 private:
  Bytes scan_;
  size_t plain_ = 0, stored_ = 0;  // The same byte in both.
};

Head head_for(const Header& header, std::span<const Run> mcus) {
  Head head{};
  head.version = kSeekIndexVersion;
  head.scan_bytes = header.scan.size();
  head.columns = header.mcu_columns();
  head.widths[0] = std::bit_width(8 * header.scan.size());
  for (int i = 0; i < kMaxComponents; ++i) {
    int16_t least = 0, most = 0;
    for (const Run& mcu : mcus) {
      least = std::min<int16_t>(least, mcu.dc[i]);
      most = std::max<int16_t>(most, mcu.dc[i]);
    }
    head.bases[i] = least;
    head.widths[1 + i] = std::bit_width(unsigned(most - least));
  }
  return head;
}

std::optional<Head> read_head(const Header& header, Bytes index) {
  if (index.size() < kFrameBytes) return {};
  const auto head = simd::load<Head>(index.data());
  const bool suits = head.version == kSeekIndexVersion && head.scan_bytes == header.scan.size() &&
                     head.columns == header.mcu_columns() && head.marks_in_row > 0 &&
                     head.marks_in_row <= head.columns && std::ranges::max(head.widths) < 32 &&
                     index.size() == index_bytes(head, header.mcu_rows());
  // A block takes two bits at least, so a forged index cannot claim memory for pixels in vain.
  const bool holds_pixels =
      size_t(header.mcus()) * header.sampling.blocks() <= 4 * header.scan.size();
  if (!suits || !holds_pixels) return {};
  if (checksum(index) != simd::load<uint32_t>(&index[index.size() - 4])) return {};
  return head;
}

Run read_mark(const Head& head, Bytes index, size_t number) {
  size_t at = 8 * sizeof(Head) + number * head.mark_bits();
  const auto take = [&](int width) -> uint32_t {
    return peek(index.data(), std::exchange(at, at + width)) >> 1 >> (63 - width);
  };
  Run mark{};
  mark.position = take(head.widths[0]);
  for (int i = 0; i < kMaxComponents; ++i) mark.dc[i] = head.bases[i] + take(head.widths[1 + i]);
  return mark;
}

}  // namespace

std::vector<uint8_t> write_seek_index(const Header& header, std::span<const Run> mcus,
                                      size_t limit) {
  if (limit <= kFrameBytes) return {};
  Head head = head_for(header, mcus);
  const size_t rows = header.mcu_rows();
  head.marks_in_row = std::min<size_t>(8 * (limit - kFrameBytes) / (rows * head.mark_bits()),
                                       divide_up(head.columns, kMcusForEachMark));
  if (head.marks_in_row == 0) return {};

  std::vector<uint8_t> index(index_bytes(head, rows));
  simd::store(index.data(), head);
  size_t at = 8 * sizeof(Head);
  const auto put = [&](uint64_t value, int width) {
    const uint64_t bits = __builtin_bswap64(value << 1 << (63 - width) >> at % 8);
    simd::store(&index[at / 8], simd::load<uint64_t>(&index[at / 8]) | bits);
    at += width;
  };
  StoredPositions stored(header.scan);
  for (size_t row = 0; row < rows; ++row) {
    for (int mark = 0; mark < head.marks_in_row; ++mark) {
      const Run& mcu = mcus[row * head.columns + head.column_of(mark)];
      put(stored.of(mcu.position), head.widths[0]);
      for (int i = 0; i < kMaxComponents; ++i) {
        put(uint16_t(mcu.dc[i] - head.bases[i]), head.widths[1 + i]);
      }
    }
  }
  simd::store(&index[index.size() - 4], checksum(index));
  return index;
}

bool seek(const Header& header, Bytes index, Rect mcus, Bitstream& stream, std::vector<Run>& runs) {
  const std::optional<Head> head = read_head(header, index);
  if (!head || !stream.clear(header)) return false;
  int first = 0, last = 1;  // The marks of a row that enclose the rectangle.
  while (head->column_of(first + 1) <= mcus.left) ++first;
  while (head->column_of(last) < mcus.right()) ++last;
  const size_t marks = size_t(header.mcu_rows()) * head->marks_in_row, size = header.scan.size();
  const int period = header.mcus_per_interval(), first_column = head->column_of(first);

  runs.clear();
  size_t end = 0;
  for (int row = 0; row < mcus.height; ++row) {
    const size_t row_mark = size_t(mcus.top + row) * head->marks_in_row;
    Run run = read_mark(*head, index, row_mark + first);
    const size_t begin = run.position / 8;
    if (begin < end) return false;
    end = row_mark + last < marks ? read_mark(*head, index, row_mark + last).position / 8 : size;
    if (end < begin || end > size) return false;
    // The byte that holds the end mark is needed too, and is judged by the one after it.
    Bytes rest = header.scan.subspan(begin, std::min(end + 2, size) - begin);

    const int row_mcu = (mcus.top + row) * head->columns;
    run.position %= 8;
    for (int column = first_column; column < mcus.right(); run = {}) {
      run.position += stream.size();
      stream.append_to_marker(rest);
      const int stop = std::min(mcus.right(), column + period - (row_mcu + column) % period);
      if (stop > mcus.left) {
        run.lead = std::max(mcus.left - column, 0);
        run.row = row, run.column = column + run.lead - mcus.left;
        run.count = stop - column - run.lead;
        if (run.position > stream.size()) return false;
        runs.push_back(run);
      }
      column = stop;
    }
  }
  return true;
}

}  // namespace feedline::jpeg
