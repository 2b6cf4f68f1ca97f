// 16 x 16 pixels as the file states them: how to predict them, and what to add to the prediction.
#pragma once

#include "webp/frame_header.h"

namespace feedline::webp {

// The first ten predict a block of 4 x 4 pixels, in the standard's order. A whole macroblock has
// kDc, kTrueMotion or one of the last two, which differ from kDown and kRight in not smoothing.
enum Mode : uint8_t {
  kDc,
  kTrueMotion,
  kDown,
  kRight,
  kDownLeft,
  kDownRight,
  kSteepRight,
  kSteepLeft,
  kShallowDown,
  kShallowUp,
  kCopyDown,
  kCopyRight,
  kModes
};

// Coefficients before they are multiplied by their steps, by zigzag position and then by block, so
// that a vector holds one position of every block. Each is a magnitude, plus kNegative.
struct alignas(32) Levels {
  static constexpr uint16_t kNegative = 0x8000;

  uint16_t values[16 * 16];
};

struct Macroblock {
  // Where `chroma` keeps the block that holds the first coefficients of all luma blocks.
  static constexpr int kLumaDcBlock = 8;

  const Segment* segment;
  bool is_split;  // Whether each luma block has a mode of its own.
  Mode luma_mode, block_modes[16], chroma_mode;
  bool has_luma, has_luma_dc, has_chroma;  // Whether the file gave any such levels.
  Levels luma, chroma;                     // Four blocks of U come before four of V.
};

}  // namespace feedline::webp
