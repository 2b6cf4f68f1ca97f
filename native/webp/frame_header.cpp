#include "webp/frame_header.h"

#include "webp/tables.h"

namespace feedline::webp {
namespace {

// A value for each segment, which replaces the frame's or is added to it.
struct Overrides {
  bool is_absolute = false;
  int quantizer[4] = {}, filter_level[4] = {};
};

Overrides read_segments(BoolReader& bits, FrameHeader& header) {
  Overrides overrides;
  if (!bits.bit()) return overrides;
  header.has_segment_map = bits.bit();
  overrides.is_absolute = true;  // As libwebp takes it where no values follow.
  if (bits.bit()) {
    overrides.is_absolute = bits.bit();
    for (int& value : overrides.quantizer) value = bits.optional_signed(7);
    for (int& value : overrides.filter_level) value = bits.optional_signed(6);
  }
  for (uint8_t& probability : header.segment_probabilities) {
    probability = header.has_segment_map && bits.bit() ? bits.number(8) : 255;
  }
  return overrides;
}

Smoothing smoothing_at(int level, int sharpness) {
  if ((level = std::min(level, 63)) <= 0) return {};
  const int lowered = std::min(level >> (sharpness > 4 ? 2 : 1), 9 - sharpness);
  const int interior = sharpness ? std::max(lowered, 1) : level;
  return {uint8_t(2 * level + interior), uint8_t(interior), uint8_t((level >= 15) + (level >= 40)),
          true};
}

void read_filter(BoolReader& bits, const Overrides& overrides, FrameHeader& header) {
  header.has_simple_filter = bits.bit();
  const int level = bits.number(6), sharpness = bits.number(3);
  int by_reference[4] = {}, by_mode[4] = {};  // A key frame uses only the first of each.
  if (bits.bit() && bits.bit()) {
    for (int& change : by_reference) change = bits.optional_signed(6);
    for (int& change : by_mode) change = bits.optional_signed(6);
  }
  for (int i = 0; i < 4; ++i) {
    const int own = overrides.filter_level[i] + !overrides.is_absolute * level + by_reference[0];
    header.segments[i].smoothing[0] = smoothing_at(level ? own : 0, sharpness);
    header.segments[i].smoothing[1] = smoothing_at(level ? own + by_mode[0] : 0, sharpness);
  }
}

void read_steps(BoolReader& bits, const Overrides& overrides, FrameHeader& header) {
  const int base = bits.number(7);
  int changes[5];
  for (int& change : changes) change = bits.optional_signed(4);
  for (int i = 0; i < 4; ++i) {
    const int index = overrides.quantizer[i] + !overrides.is_absolute * base;
    const auto dc = [&](int change) { return kDcSteps[std::clamp(index + change, 0, 127)]; };
    const auto ac = [&](int change) { return kAcSteps[std::clamp(index + change, 0, 127)]; };
    Segment& segment = header.segments[i];
    segment.luma = {dc(changes[0]), ac(0)};
    segment.luma_dc = {int16_t(2 * dc(changes[1])),
                       int16_t(std::max(ac(changes[2]) * 155 / 100, 8))};
    segment.chroma = {std::min<int16_t>(dc(changes[3]), 132), ac(changes[4])};
  }
}

// `rest` has the sizes of all but the last partition, and then the partitions.
bool split_partitions(Bytes rest, FrameHeader& header) {
  const size_t last = header.partitions - 1;
  if (rest.size() < 3 * last) return false;
  Bytes data = rest.subspan(3 * last);
  for (size_t i = 0; i <= last; ++i) {
    const size_t size = i < last ? little_endian(rest, 3 * i, 3) : data.size();
    if (size == 0 || size > data.size()) return false;
    header.coefficients[i] = BoolReader(data.first(size));
    data = data.subspan(size);
  }
  return true;
}

}  // namespace

std::optional<FrameHeader> parse_frame_header(Bytes frame) {
  const uint32_t tag = little_endian(frame, 0, 3), first_size = tag >> 5;
  const bool is_key_frame = !(tag & 1), is_known_version = !(tag & 8), is_shown = tag & 16;
  const Bytes rest = frame.subspan(kFrameStart);
  if (!is_key_frame || !is_known_version || !is_shown || first_size > rest.size()) return {};

  FrameHeader header;
  BoolReader bits(rest.first(first_size));
  bits.number(2);  // The colour space and the need to clamp, which libwebp ignores too.
  const Overrides overrides = read_segments(bits, header);
  read_filter(bits, overrides, header);
  header.partitions = 1 << bits.number(2);
  if (!split_partitions(rest.subspan(first_size), header)) return {};
  read_steps(bits, overrides, header);
  bits.bit();  // Whether later frames keep the probabilities.
  uint8_t* const probabilities = reinterpret_cast<uint8_t*>(header.probabilities);
  for (size_t i = 0; i < sizeof header.probabilities; ++i) {
    probabilities[i] =
        bits.bit(kUpdateProbabilities[i]) ? bits.number(8) : kDefaultProbabilities[i];
  }
  header.has_skip_flags = bits.bit();
  header.skip_probability = header.has_skip_flags ? bits.number(8) : 0;
  header.modes = bits;
  return header;
}

}  // namespace feedline::webp
