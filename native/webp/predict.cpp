#include "webp/predict.h"

namespace feedline::webp {
namespace {

using namespace simd;
using u32x4 = uint32_t __attribute__((vector_size(16)));
using u64x2 = uint64_t __attribute__((vector_size(16)));

// A block's neighbours lie in one vector: the four on its left from the bottom up, the corner, the
// eight above it and further right, and their mean. Every mode makes each pixel from three of them.
constexpr int kCorner = 4, kAbove = 5, kLastAbove = 12, kMean = 13;
using Three = std::array<int, 3>;

constexpr Three smoothed(int i) { return {i - 1, i, std::min(i + 1, kLastAbove)}; }
constexpr Three halfway(int i) { return {i, i + 1, i}; }  // To the next.
constexpr Three copied(int i) { return {i, i, i}; }

// An index below zero stands for zero.
constexpr Three sources(Mode mode, int y, int x) {
  const int left = 3 - y;
  switch (mode) {
    case kTrueMotion:
      return {left, kCorner, kAbove + x};
    case kDown:
      return smoothed(kAbove + x);
    case kRight:
      return smoothed(left);
    case kDownLeft:
      return smoothed(kAbove + 1 + x + y);
    case kDownRight:
      return smoothed(kCorner + x - y);
    case kSteepRight:
      if (x == 0 && y > 1) return smoothed(left + 2);
      return (y % 2 ? smoothed : halfway)(kCorner + x - y / 2);
    case kSteepLeft:
      if (x == 3 && y > 1) return smoothed(kAbove + 3 + y);
      return (y % 2 ? smoothed : halfway)(kAbove + x + (y + 1) / 2);
    case kShallowDown:
      if (y == 0 && x > 1) return smoothed(kAbove + x - 2);
      return (x % 2 ? smoothed : halfway)(left + (x + 1) / 2);
    case kShallowUp:
      return (x % 2 ? smoothed : halfway)(left - 1 - x / 2);
    case kCopyDown:
      return copied(kAbove + x);
    case kCopyRight:
      return copied(left);
    default:
      return copied(kMean);
  }
}

// A pixel is (outer * (first + third) + middle * second + 2) / 4.
struct alignas(32) Recipe {
  uint16_t picks[3][16];  // For simd::pick, with an upper byte that gives zero.
  int16_t outer, middle;
};

constexpr auto kRecipes = [] {
  std::array<Recipe, kModes> recipes{};
  for (int mode = 0; mode < kModes; ++mode) {
    for (int i = 0; i < 16; ++i) {
      const Three three = sources(Mode(mode), i / 4, i % 4);
      for (int k = 0; k < 3; ++k) recipes[mode].picks[k][i] = 0x8000 | std::max(three[k], 0);
    }
    recipes[mode].outer = mode == kTrueMotion ? 4 : 1;
    recipes[mode].middle = mode == kTrueMotion ? -4 : 2;
  }
  return recipes;
}();

// `left` is the block on the left. `above` has the corner, the eight pixels and the mean.
[[gnu::always_inline]] inline u8x16 neighbours_of(u8x16 left, u8x16 above) {
  return __builtin_shufflevector(left, above, 15, 11, 7, 3, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25,
                                 25, 25);
}

// The block left of this pixel, of which only the last column is filled.
[[gnu::always_inline]] inline u8x16 block_left_of(const uint8_t* pixel, ptrdiff_t stride) {
  const auto row = [&](int y) { return uint32_t(pixel[y * stride - 1]) << 24; };
  return (u8x16)u32x4{row(0), row(1), row(2), row(3)};
}

// Writes a block, and gives it too.
[[gnu::always_inline]] inline u8x16 write_block(Mode mode, u8x16 neighbours, i16x16 residual,
                                                uint8_t* out, ptrdiff_t stride) {
  const Recipe& recipe = kRecipes[mode];
  const u8x32 table = load_twice(&neighbours);
  const auto source = [&](int k) { return (i16x16)pick(table, load<u8x32>(recipe.picks[k])); };
  const i16x16 sum = (source(0) + source(2)) * recipe.outer + source(1) * recipe.middle;
  const i16x16 pixels = clamped((sum + 2) >> 2) + residual;
  const auto twice = (u64x4)narrow(pixels, pixels);
  const auto rows = (u32x4)__builtin_shufflevector(twice, twice, 0, 2);
#pragma GCC unroll 4
  for (int y = 0; y < 4; ++y) store(out + y * stride, rows[y]);
  return (u8x16)rows;
}

void write_split(const Mode* modes, const i16x16* residuals, uint8_t* out, ptrdiff_t stride) {
  // Each row's last block takes the same pixels to its upper right as the first row's does. Their
  // place belongs to the next macroblock, which is not written yet.
  for (int y = 3; y < 15; y += 4) std::memcpy(out + y * stride + 16, out - stride + 16, 4);
  for (int y = 0; y < 4; ++y, out += 4 * stride) {
    u8x16 block = block_left_of(out, stride);
#pragma GCC unroll 4
    for (int x = 0; x < 4; ++x) {
      u8x16 neighbours = neighbours_of(block, load<u8x16>(out - stride + 4 * x - 1));
      const Mode mode = modes[4 * y + x];
      if (mode == kDc) {
        int sum = 4;
        for (int i = 0; i < 4; ++i) sum += neighbours[i] + neighbours[kAbove + i];
        neighbours[kMean] = sum >> 3;
      }
      block = write_block(mode, neighbours, residuals[4 * y + x], out + 4 * x, stride);
    }
  }
}

// Every block is predicted from the pixels around the whole square.
template <int kSide>
void write_whole(Mode mode, const i16x16* residuals, Plane plane, int row, int column) {
  uint8_t* const out = plane.at(kSide * row, kSide * column);
  const ptrdiff_t stride = plane.stride;
  uint64_t mean = 128;
  if (mode == kDc && (row || column)) {  // Of the sides that lie inside the frame.
    unsigned above = 0, left = 0;
    for (int i = 0; i < kSide; ++i) above += out[i - stride], left += out[i * stride - 1];
    mean = ((row ? above : left) + (column ? left : above) + kSide) / (2 * kSide);
  }
  for (int y = 0; y < kSide; y += 4) {
    const u8x16 left = block_left_of(out + y * stride, stride);
    for (int x = 0; x < kSide; x += 4) {
      const u64x2 above{out[-stride - 1] | uint64_t(load<uint32_t>(out - stride + x)) << 8,
                        mean << 8};
      write_block(mode, neighbours_of(left, (u8x16)above), *residuals++, out + y * stride + x,
                  stride);
    }
  }
}

}  // namespace

void set_borders(const Planes& planes, int row, int columns) {
  for (const auto& [plane, side] : {std::pair{planes.y, 16}, {planes.u, 8}, {planes.v, 8}}) {
    if (row == 0) std::memset(plane.at(-1, -1), 127, 1 + side * columns);
    for (int y = 0; y < side; ++y) *plane.at(side * row + y, -1) = 129;
  }
  uint8_t* const beyond = planes.y.at(16 * row - 1, 16 * columns);
  std::memset(beyond, beyond[-1], 4);
}

void reconstruct(const Planes& planes, int row, int column, const Macroblock& macroblock,
                 const Residuals& residuals) {
  if (macroblock.is_split) {
    write_split(macroblock.block_modes, residuals.luma, planes.y.at(16 * row, 16 * column),
                planes.y.stride);
  } else {
    write_whole<16>(macroblock.luma_mode, residuals.luma, planes.y, row, column);
  }
  write_whole<8>(macroblock.chroma_mode, residuals.chroma, planes.u, row, column);
  write_whole<8>(macroblock.chroma_mode, residuals.chroma + 4, planes.v, row, column);
}

}  // namespace feedline::webp
