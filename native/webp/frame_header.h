// The header of a VP8 key frame (RFC 6386, section 9).
#pragma once

#include <array>

#include "webp/bool_reader.h"

namespace feedline::webp {

// The steps that coefficients are multiplied by: one for the first, and one for the others.
struct Steps {
  int16_t dc, ac;
};

// How strongly a macroblock's edges are smoothed. Not at all if `edge_limit` is zero.
struct Smoothing {
  uint8_t edge_limit, interior_limit, high_variance;
  bool inner_edges;
};

// Each macroblock belongs to one of four segments.
struct Segment {
  Steps luma, luma_dc, chroma;
  Smoothing smoothing[2];  // For a macroblock that is predicted whole, and block by block.
};

struct FrameHeader {
  BoolReader modes;  // The rest of the first partition.
  std::array<BoolReader, 8> coefficients;
  int partitions;  // Rows of macroblocks take turns at this many of `coefficients`.

  Segment segments[4];
  bool has_segment_map = false, has_skip_flags, has_simple_filter;
  uint8_t segment_probabilities[3], skip_probability;
  uint8_t probabilities[4][8][3][11];  // By kind of block, band, context and node.
};

// Takes the content of a "VP8 " chunk. Empty unless it is a key frame whose partitions fit.
std::optional<FrameHeader> parse_frame_header(Bytes frame);

}  // namespace feedline::webp
