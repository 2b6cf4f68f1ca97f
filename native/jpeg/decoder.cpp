#include "jpeg/decoder.h"

#include "jpeg/canvas.h"
#include "jpeg/locator.h"
#include "jpeg/orientation.h"
#include "jpeg/reader.h"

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
    if (intersection(job.window, {0, 0, header->height, header->width}) != job.window) return {};
    if (!stream.load(*header)) return {};
    if (codes.assign(*header)) {
      locator.prepare(codes);
      reader.prepare(codes);
    }
    const Rect mcus = mcus_under(*header, job.window);
    const std::span<const Run> runs = locator.locate(*header, stream, mcus, reader.longest_run());
    if (runs.empty()) return {};

    // Only now is it known that the file holds as many pixels as it claims.
    Canvas canvas(*header, job.window, pixels);
    for (int i = 0; i < header->sampling.components; ++i) {
      steps[i] = spread_steps(header->components[i].quantisation);
    }
    if (!paint(runs, canvas)) return {};
    canvas.convert(mcus.height);
    return canvas.planes();
  }

  // Goes on after a failure, because transforming is what clears the reader.
  bool paint(std::span<const Run> runs, Canvas& canvas) {
    const Run* active[Reader::kLanes];
    auto next = runs.begin();
    const auto start = [&](int lane) {
      active[lane] = &*next++;
      reader.start(lane, active[lane]->position, active[lane]->count);
    };
    int lanes = 0, complete_rows = 0;
    while (lanes < Reader::kLanes && next != runs.end()) start(lanes++);
    bool sound = true;
    while (lanes > 0) {
      const int rows = (*std::min_element(active, active + lanes))->row;
      if (rows > complete_rows) canvas.convert(complete_rows = rows);
      const int lane = reader.read(stream.data(), lanes);
      sound &= paint_run(lane, *active[lane], canvas);
      if (next != runs.end()) {
        start(lane);
      } else if (lane != --lanes) {
        reader.move(lanes, lane);
        active[lane] = active[lanes];
      }
    }
    return sound;
  }

  bool paint_run(int lane, const Run& run, const Canvas& canvas) {
    const Sampling& sampling = codes.sampling();
    reader.add_dc(lane, run.count, run.dc);
    bool sound = true;
    int row = 0;
    for (int i = 0; i < sampling.components; ++i) {
      const int down = i ? 1 : sampling.down, across = i ? 1 : sampling.across;
      const Canvas::Plane& plane = canvas.component(i);
      for (int y = run.row * down; y < (run.row + 1) * down; ++y) {
        sound &= transform(reader.row(lane, row++, run.count), run.count * across, steps[i],
                           plane.row(8 * y) + 8 * run.column * across, plane.stride);
      }
    }
    return sound;
  }

  Bitstream stream;
  Codes codes;
  Locator locator;
  Reader reader;
  std::array<BlockPair, kMaxComponents> steps;
  Scratch<uint8_t> pixels;
};

// Not make_unique, which would touch every page.
Decoder::Decoder() : state_(new State) {}

Decoder::~Decoder() = default;

void Decoder::decode(std::span<const Job> jobs,
                     const std::function<void(size_t, const Planes*)>& done) {
  for (size_t i = 0; i < jobs.size(); ++i) {
    const std::optional<Planes> planes = state_->decode(jobs[i]);
    done(i, planes ? &*planes : nullptr);
  }
  state_->stream.trim();
  state_->locator.trim();
  state_->pixels.trim();
}

}  // namespace feedline::jpeg
