#include "jpeg/progressive.h"

#include "jpeg/band_reader.h"

namespace feedline::jpeg {
namespace {

// The lowest bit that the scans so far have given of each coefficient.
class Progress {
 public:
  Progress() {
    for (auto& bits : bits_) bits.fill(kNone);
  }

  // False unless the band comes in its turn.
  bool add(const Band& band) {
    for (int i = 0; i < kMaxComponents; ++i) {
      if (!band.has_component[i]) continue;
      if (band.first > 0 && bits_[i][0] == kNone) return false;
      for (int k = band.first; k <= band.last; ++k) {
        if (bits_[i][k] != (band.refines ? band.bit + 1 : kNone)) return false;
        bits_[i][k] = band.bit;
      }
    }
    return true;
  }

  // If it is not, libjpeg may guess the missing bits from the neighbouring blocks.
  bool is_complete(int components) const {
    return std::ranges::all_of(std::span(bits_).first(components),
                               [](const auto& bits) { return std::ranges::count(bits, 0) == 64; });
  }

 private:
  static constexpr int kNone = -1;

  std::array<std::array<int8_t, 64>, kMaxComponents> bits_;
};

// The MCUs of a scan, which are single blocks where it has one component.
struct Grid {
  int rows, columns, wanted_rows;
};

// Calls `read(reader, row, begin, end)` for the columns that each restart interval has in each row,
// and gives the rest of the file or nothing.
template <class Read>
[[gnu::noinline, gnu::flatten]] Bytes read_mcus(const Header& header, Grid grid, Bitstream& stream,
                                                Read read) {
  const int all = grid.rows * grid.columns, wanted = grid.wanted_rows * grid.columns;
  const int each = header.restart_interval ? header.restart_interval : all;
  const Bytes rest = stream.load(header.scan, divide_up(all, each));
  if (rest.empty()) return {};
  for (int first = 0, interval = 0; first < wanted; first += each, ++interval) {
    BandReader reader(header.band, Bits(stream.data(), stream.begin(interval)),
                      stream.end(interval));
    for (int mcu = first, stop = std::min(first + each, wanted); mcu < stop;) {
      const int begin = mcu % grid.columns, count = std::min(grid.columns - begin, stop - mcu);
      if (!read(reader, mcu / grid.columns, begin, begin + count)) return {};
      mcu += count;
    }
  }
  return rest;
}

}  // namespace

bool ProgressiveReader::read(Bytes file, Rect mcus, Bitstream& stream) {
  Parser parser;
  if (!parser.first_scan(file)) return false;
  const Header& header = parser.header();
  // Each block takes a bit or more, so a short file cannot claim much memory.
  if (size_t(header.height / 8) * (header.width / 8) > 8 * header.scan.size()) return false;
  lay_out(header, mcus);
  Progress progress;
  for (int scans = 0; scans < kMaxScans && progress.add(header.band); ++scans) {
    const Bytes rest = read_scan(header, mcus, stream);
    if (is_end_of_image(rest)) return progress.is_complete(header.sampling.components);
    if (!parser.next_scan(rest)) break;
  }
  return false;
}

void ProgressiveReader::lay_out(const Header& header, Rect mcus) {
  const Sampling& sampling = header.sampling;
  const auto components = std::span(components_).first(sampling.components);
  const auto kept_of = [](const Coefficients& own) {
    return size_t(own.window.height) * own.window.width;
  };
  const auto blocks_of = [](const Coefficients& own) {
    return size_t(own.window.bottom()) * own.columns;
  };
  size_t kept = 0, blocks = 0;
  for (Coefficients& own : components) {
    const bool is_luma = &own == components.data();
    const int down = own.down = is_luma ? sampling.down : 1;
    const int across = own.across = is_luma ? sampling.across : 1;
    own.rows = is_luma ? divide_up(header.height, 8) : header.mcu_rows();
    own.columns = is_luma ? divide_up(header.width, 8) : header.mcu_columns();
    own.window = {mcus.top * down, mcus.left * across, mcus.height * down, mcus.width * across};
    kept += kept_of(own), blocks += blocks_of(own);
  }
  Block* next_kept = values_.reserve(kept);
  uint64_t* next_block = nonzero_.reserve(blocks);
  std::memset(next_kept, 0, kept * sizeof *next_kept);
  std::memset(next_block, 0, blocks * sizeof *next_block);
  for (Coefficients& own : components) {
    own.values = next_kept->values, own.nonzero = next_block;
    next_kept += kept_of(own), next_block += blocks_of(own);
  }
}

Bytes ProgressiveReader::read_scan(const Header& header, Rect mcus, Bitstream& stream) {
  const Band& band = header.band;
  const int index = std::ranges::find(band.has_component, true) - band.has_component.begin();
  const Coefficients own = components_[index];
  const bool interleaved = std::ranges::count(band.has_component, true) > 1;
  const Grid grid = interleaved
                        ? Grid{header.mcu_rows(), header.mcu_columns(), mcus.bottom()}
                        : Grid{own.rows, own.columns, std::min(own.rows, own.window.bottom())};
  std::array<ScanCode, kMaxComponents> codes;

  if (band.first > 0) {
    codes[0].assign(header.components[index].ac);
    return read_mcus(header, grid, stream, [&](BandReader& reader, int y, int begin, int end) {
      const auto read = [&](int from, int to) {
        const std::span blocks(own.nonzero + size_t(y) * own.columns + from, to - from);
        return reader.read_ac(codes[0], blocks, own.block(y, from));
      };
      if (y < own.window.top) return read(begin, end);
      const int left = std::clamp(own.window.left, begin, end);
      const int right = std::clamp(own.window.right(), begin, end);
      return read(begin, left) && read(left, right) && read(right, end);
    });
  }

  struct Block {
    int component, down, across, y, x;
  };
  std::array<Block, kMaxMcuBlocks> blocks;
  size_t count = 0;
  for (int i = 0; i < kMaxComponents; ++i) {
    if (!band.has_component[i]) continue;
    if (!band.refines) codes[i].assign(header.components[i].dc);
    const int down = interleaved ? components_[i].down : 1;
    const int across = interleaved ? components_[i].across : 1;
    for (int k = 0; k < down * across; ++k)
      blocks[count++] = {i, down, across, k / across, k % across};
  }
  return read_mcus(header, grid, stream, [&](BandReader& reader, int row, int begin, int end) {
    for (int column = begin; column < end; ++column) {
      for (const Block& block : std::span(blocks).first(count)) {
        const int i = block.component;
        int16_t* const values =
            components_[i].block(row * block.down + block.y, column * block.across + block.x);
        if (!(band.refines ? reader.refine_dc(values) : reader.start_dc(codes[i], i, values)))
          return false;
      }
    }
    return true;
  });
}

}  // namespace feedline::jpeg
