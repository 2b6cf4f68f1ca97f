#include "webp/loop_filter.h"

namespace feedline::webp {
namespace {

using namespace simd;

i16x16 distance(i16x16 a, i16x16 b) { return (i16x16)magnitude(a - b); }
i16x16 as_signed_byte(i16x16 values) { return clamped(values, -128, 127); }

// All bits are set in the lanes where the value is over the limit.
i16x16 exceeds(i16x16 values, int16_t limit) { return (limit - values) >> 15; }

// Smooths 16 places along the edge between lines[-1] and lines[0].
template <bool kSimple, bool kOuter>
[[gnu::always_inline]] inline void smooth_edge(i16x16* lines, Smoothing smoothing) {
  // Moves the two lines that are this far from the edge towards one another.
  const auto draw_together = [&](int far, i16x16 before, i16x16 after) {
    lines[-1 - far] = clamped(lines[-1 - far] + before);
    lines[far] = clamped(lines[far] - after);
  };
  const auto step = [&](int i) { return distance(lines[i], lines[i + 1]); };
  i16x16 is_real_edge = exceeds(2 * step(-1) + (distance(lines[-2], lines[1]) >> 1),
                                smoothing.edge_limit + 4 * kOuter);
  i16x16 is_busy = ~i16x16{};  // Only the nearest lines change where the variance is high.
  if constexpr (!kSimple) {
    const i16x16 near = max(step(-2), step(0));
    const i16x16 far = max(max(step(-4), step(-3)), max(step(1), step(2)));
    is_real_edge |= exceeds(max(near, far), smoothing.interior_limit);
    is_busy = exceeds(near, smoothing.high_variance);
  }
  i16x16 outer_change = as_signed_byte(lines[-2] - lines[1]);
  if constexpr (!kOuter) outer_change &= is_busy;
  const i16x16 change = as_signed_byte(outer_change + 3 * (lines[0] - lines[-1])) & ~is_real_edge;

  const auto eighth = [](i16x16 of, int16_t rounding) {
    return min((of + rounding) >> 3, i16x16{} + 15);
  };
  if constexpr (kOuter && !kSimple) {
    const i16x16 busy = change & is_busy, calm = change & ~is_busy;
    const auto share = [&](int16_t weight) { return (calm * weight + 63) >> 7; };
    draw_together(0, eighth(busy, 3) + share(27), eighth(busy, 4) + share(27));
    draw_together(1, share(18), share(18));
    draw_together(2, share(9), share(9));
  } else {
    draw_together(0, eighth(change, 3), eighth(change, 4));
    const i16x16 half = (eighth(change, 4) + 1) >> 1 & ~is_busy;
    if constexpr (!kSimple) draw_together(1, half, half);
  }
}

// The lines start four before the macroblock.
template <bool kSimple, int kSide>
[[gnu::always_inline]] inline void smooth_edges(i16x16* lines, bool has_neighbour,
                                                Smoothing smoothing) {
  if (has_neighbour) smooth_edge<kSimple, true>(lines + 4, smoothing);
  for (int i = 4; i < kSide && smoothing.inner_edges; i += 4) {
    smooth_edge<kSimple, false>(lines + 4 + i, smoothing);
  }
}

// Eight pixels from each of two places.
i16x16 load_line(const uint8_t* low, const uint8_t* high) {
  return (i16x16)zip_low(load_halves(low, high), u8x32{});
}

void store_line(uint8_t* low, uint8_t* high, i16x16 line) {
  const auto bytes = (u64x4)narrow(line, line);
  store(low, bytes[0]), store(high, bytes[2]);
}

// A line is a row or a column of luma, or one of U beside one of V. Its second half lies `below`
// its first if it is a column, and `beside` it if it is a row.
template <bool kSimple, int kSide>
void smooth_square(uint8_t* start, ptrdiff_t stride, ptrdiff_t below, ptrdiff_t beside, int row,
                   int column, Smoothing smoothing) {
  i16x16 lines[kSide + 8];
  const int used = smoothing.inner_edges ? 4 + kSide : 8;
  for (int x = 0; x < used; x += 8) {
    i16x16 rows[8];
#pragma GCC unroll 8
    for (int y = 0; y < 8; ++y) {
      const uint8_t* const from = start + y * stride + x - 4;
      rows[y] = load_line(from, from + below);
    }
    transpose(rows);
#pragma GCC unroll 8
    for (int i = 0; i < 8; ++i) lines[x + i] = rows[i];
  }
  smooth_edges<kSimple, kSide>(lines, column > 0, smoothing);
  for (int x = 0; x < used; x += 8) {
    i16x16 rows[8];
#pragma GCC unroll 8
    for (int i = 0; i < 8; ++i) rows[i] = lines[x + i];
    transpose(rows);
#pragma GCC unroll 8
    for (int y = 0; y < 8; ++y) {
      uint8_t* const to = start + y * stride + x - 4;
      store_line(to, to + below, rows[y]);
    }
  }

  const int first = row > 0 ? 0 : 4;
  for (int y = first; y < used; ++y) {
    const uint8_t* const from = start + (y - 4) * stride;
    lines[y] = load_line(from, from + beside);
  }
  smooth_edges<kSimple, kSide>(lines, row > 0, smoothing);
  for (int y = first; y < used; ++y) {
    uint8_t* const to = start + (y - 4) * stride;
    store_line(to, to + beside, lines[y]);
  }
}

}  // namespace

void smooth(const Planes& planes, int row, int column, Smoothing smoothing, bool is_simple) {
  if (!smoothing.edge_limit) return;
  const auto& [y, u, v] = planes;
  const auto smooth_luma = is_simple ? smooth_square<true, 16> : smooth_square<false, 16>;
  smooth_luma(y.at(16 * row, 16 * column), y.stride, 8 * y.stride, 8, row, column, smoothing);
  if (is_simple) return;
  const ptrdiff_t to_v = v.data - u.data;
  smooth_square<false, 8>(u.at(8 * row, 8 * column), u.stride, to_v, to_v, row, column, smoothing);
}

}  // namespace feedline::webp
