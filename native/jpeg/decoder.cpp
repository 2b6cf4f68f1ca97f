#include "jpeg/decoder.h"

#include <utility>

#include "jpeg/eighth_reader.h"
#include "jpeg/locator.h"
#include "jpeg/orientation.h"
#include "jpeg/progressive.h"
#include "jpeg/reader.h"
#include "jpeg/reduced_idct.h"
#include "jpeg/seek_index.h"
#include "jpeg/window_buffer.h"

namespace feedline::jpeg {

std::optional<Info> probe(std::span<const uint8_t> file) {
  const std::optional<Header> header = parse_header(file);
  if (!header) return {};
  return Info{header->height, header->width, header->sampling.components, orientation(*header)};
}

// One image at a time: its lanes then share one set of tables, which stays in the nearest cache.
struct Decoder::State {
  std::optional<Planes> decode(const Job& job) {
    const std::optional<Header> header = parse_header(job.file);
    if (!header || job.window.empty()) return {};
    const Layout layout(*header, job.halvings);
    if (intersection(job.window, layout.image) != job.window) return {};
    const Rect mcus = layout.mcus_under(job.window);
    if (header->progressive) return draw_progressive(*header, job, mcus);
    prepare(*header);
    if (seek(*header, job.seek_index, mcus, stream, sought)) {
      if (const auto planes = draw(*header, job, sought)) return planes;
    }
    if (layout.luma_side == 1) return draw_eighth(*header, job, mcus);
    return draw(*header, job, locate(*header, mcus, reader.longest_run()));
  }

  void prepare(const Header& header) {
    if (!codes.assign(header)) return;
    reader.prepare(codes);
    locator_prepared = eighth_prepared = false;  // With a seek index these are never needed.
  }

  std::span<const Run> locate(const Header& header, Rect mcus, int longest,
                              std::vector<Position>* starts = nullptr) {
    const int intervals = divide_up(header.mcus(), header.mcus_per_interval());
    if (!is_end_of_image(stream.load(header.scan, intervals))) return {};
    if (!std::exchange(locator_prepared, true)) locator.prepare(codes);
    return locator.locate(header, stream, mcus, longest, starts);
  }

  std::optional<Planes> draw(const Header& header, const Job& job, std::span<const Run> runs) {
    if (runs.empty()) return {};
    // Only now is it known that the file holds as many pixels as it claims.
    WindowBuffer buffer = start_drawing(header, job);
    while (!runs.empty()) {
      const int end = buffer.strip_end();
      const size_t count = std::ranges::lower_bound(runs, end, {}, &Run::row) - runs.begin();
      if (!decode_runs(runs.first(count), buffer)) return {};
      buffer.convert(end);
      runs = runs.subspan(count);
    }
    return buffer.planes();
  }

  std::optional<Planes> draw_eighth(const Header& header, const Job& job, Rect mcus) {
    block_starts.clear();
    const auto runs = locate(header, mcus, EighthReader::kLongestRun, &block_starts);
    if (runs.empty()) return {};
    if (!std::exchange(eighth_prepared, true)) eighth.prepare(codes);
    WindowBuffer buffer = start_drawing(header, job);
    const Position* starts = block_starts.data();
    for (const Run& run : runs) {
      if (run.row == buffer.strip_end()) buffer.convert(run.row);
      eighth.draw(stream.data(), run, starts, steps, buffer);
      starts += run.count * header.sampling.blocks();
    }
    buffer.convert(mcus.height);
    return buffer.planes();
  }

  std::optional<Planes> draw_progressive(const Header& header, const Job& job, Rect mcus) {
    if (!progressive.read(job.file, mcus, stream)) return {};
    WindowBuffer buffer = start_drawing(header, job);
    for (int row = 0; row < mcus.height; ++row) {
      for (int i = 0; i < header.sampling.components; ++i) {
        const Coefficients& own = progressive.component(i);
        for (int y = row * own.down; y < (row + 1) * own.down; ++y) {
          if (!draw_blocks(own.row(y), buffer, i, y, 0)) return {};
        }
      }
      buffer.convert(row + 1);
    }
    return buffer.planes();
  }

  WindowBuffer start_drawing(const Header& header, const Job& job) {
    for (int i = 0; i < header.sampling.components; ++i) {
      steps[i] = spread_steps(header.components[i].quantisation);
    }
    return WindowBuffer(Layout(header, job.halvings), job.window, pixels, receiver);
  }

  // Turns blocks into samples, from this row and column of a component's blocks on.
  bool draw_blocks(BlockRow blocks, const WindowBuffer& buffer, int component, int y, int x) const {
    const WindowBuffer::Plane& plane = buffer.component(component);
    uint8_t* const samples = plane.block(y, x);
    if (plane.side == 8) return transform(blocks, steps[component], samples, plane.stride);
    transform_reduced(plane.side, blocks, steps[component], samples, plane.stride);
    return true;
  }

  // How many MCUs of a run the reader takes in one go.
  int mcus_at_once(const Run& run) const {
    return std::min<int>(run.lead ? run.lead : run.count, reader.longest_run());
  }

  // Goes on after a failure, because transforming its rows is what clears the reader.
  bool decode_runs(std::span<const Run> runs, WindowBuffer& buffer) {
    Run active[Reader::kLanes];  // What is left of each lane's run.
    auto next = runs.begin();
    const auto start = [&](int lane, const Run& run) {
      active[lane] = run;
      reader.start(lane, run.position, mcus_at_once(run));
    };
    int lanes = 0, complete_rows = 0;
    while (lanes < Reader::kLanes && next != runs.end()) start(lanes++, *next++);
    bool sound = true;
    while (lanes > 0) {
      const int rows = std::ranges::min(std::span(active, lanes), {}, &Run::row).row;
      if (rows > complete_rows) buffer.convert(complete_rows = rows);
      const int lane = reader.read(stream.data(), lanes);
      sound &= finish_blocks(lane, active[lane], buffer);
      if (active[lane].count > 0) {
        start(lane, active[lane]);
      } else if (next != runs.end()) {
        start(lane, *next++);
      } else if (lane != --lanes) {
        reader.move(lanes, lane);
        active[lane] = active[lanes];
      }
    }
    return sound;
  }

  // Takes what a lane has read off the front of its run.
  bool finish_blocks(int lane, Run& run, const WindowBuffer& buffer) {
    const int count = mcus_at_once(run);
    run.dc = reader.add_dc(lane, count, run.dc);
    bool sound = reader.position(lane) <= stream.size();
    run.position =
        sound ? reader.position(lane) : 0;  // The padding allows for this many blocks only.
    if (run.lead > 0) {
      reader.discard(lane, count);
      run.lead -= count;
    } else {
      sound &= decode_blocks(lane, run, count, buffer);
      run.column += count, run.count -= count;
    }
    return sound;
  }

  bool decode_blocks(int lane, const Run& run, int count, const WindowBuffer& buffer) {
    const Sampling& sampling = codes.sampling();
    bool sound = true;
    int row = 0;
    for (int i = 0; i < sampling.components; ++i) {
      const int down = i ? 1 : sampling.down, across = i ? 1 : sampling.across;
      for (int y = run.row * down; y < (run.row + 1) * down; ++y) {
        sound &= draw_blocks(reader.row(lane, row++, count), buffer, i, y, run.column * across);
      }
    }
    return sound;
  }

  void trim() {
    stream.trim();
    locator.trim();
    progressive.trim();
    pixels.trim();
    if (sought.capacity() > kKeptRuns) sought = std::vector<Run>();
    if (block_starts.capacity() > kKeptStarts) block_starts = std::vector<Position>();
  }

  const StripReceiver* receiver = nullptr;
  Bitstream stream;
  Codes codes;
  Locator locator;
  bool locator_prepared = false, eighth_prepared = false;
  std::vector<Run> sought;
  Reader reader;
  EighthReader eighth;
  std::vector<Position> block_starts;
  ProgressiveReader progressive;
  std::array<BlockPair, kMaxComponents> steps;
  Scratch<uint8_t> pixels;
};

// Not make_unique, which would touch every page.
Decoder::Decoder() : state_(new State) {}

Decoder::~Decoder() = default;

std::optional<Planes> Decoder::decode(const Job& job) {
  state_->receiver = nullptr;
  return state_->decode(job);
}

bool Decoder::decode_in_strips(const Job& job, const StripReceiver& receiver) {
  state_->receiver = &receiver;
  return state_->decode(job).has_value();
}

void Decoder::trim() { state_->trim(); }

std::vector<uint8_t> Decoder::index(std::span<const uint8_t> file, size_t limit) {
  const std::optional<Header> header = parse_header(file);
  if (!header || header->progressive || limit == 0) return {};
  state_->prepare(*header);
  const auto mcus = state_->locate(*header, {0, 0, header->mcu_rows(), header->mcu_columns()}, 1);
  auto index = mcus.empty() ? std::vector<uint8_t>() : write_seek_index(*header, mcus, limit);
  state_->trim();
  return index;
}

}  // namespace feedline::jpeg
