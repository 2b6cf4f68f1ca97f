#include "webp/colour.h"

namespace feedline::webp {
namespace {

using namespace simd;

// The even and the odd pixels among 32.
struct Pixels {
  u16x16 even, odd;
};

// A pixel takes three quarters from the nearest sample and a quarter from the next, both ways.
[[gnu::always_inline]] inline Pixels upsampled(const uint8_t* near, const uint8_t* far) {
  const auto column = [&](int x) { return (u16x16)(3 * widen16(near + x) + widen16(far + x)); };
  const u16x16 own = 3 * column(0) + 8;
  return {(own + column(-1)) >> 4, (own + column(1)) >> 4};
}

// bytes * weight >> 8, without leaving 16 bits.
[[gnu::always_inline]] inline u16x16 weighted(u16x16 bytes, uint16_t weight) {
  return bytes * uint16_t(weight >> 8) + (bytes * uint16_t(weight & 255) >> 8);
}

struct Colour {
  i16x16 channels[3];
};

// BT.601 with six bits of fraction. Blue fits only without a sign, so its offset is taken off last.
[[gnu::always_inline]] inline Colour converted(u16x16 y, u16x16 u, u16x16 v) {
  const u16x16 grey = weighted(y, 19077);
  return {{(i16x16)(grey + weighted(v, 26149) - 14234) >> 6,
           (i16x16)(grey - weighted(u, 6419) - weighted(v, 13320) + 8708) >> 6,
           (i16x16)((grey + weighted(u, 33050) + (64 * 277 - 17685)) >> 6) - 277}};
}

}  // namespace

void to_rgb(const Planes& planes, const Image& out) {
  const Rect region = out.region;
  const int last_row = (out.shape.height - 1) / 2, last_column = (out.shape.width - 1) / 2;
  for (int y = region.top; y < region.bottom(); ++y) {
    const int near = y / 2, far = std::clamp(y % 2 ? near + 1 : near - 1, 0, last_row);
    uint8_t* const rows[] = {planes.u.at(near, 0), planes.u.at(far, 0), planes.v.at(near, 0),
                             planes.v.at(far, 0)};
    for (uint8_t* row : rows) row[-1] = row[0], row[last_column + 1] = row[last_column];
    const uint8_t* const luma = planes.y.at(y, 0);
    uint8_t* const to[] = {out.row(0, y), out.row(1, y), out.row(2, y)};
    for (int x = region.left; x < region.right(); x += 32) {
      const auto pairs = load<u16x16>(luma + x);
      const Pixels u = upsampled(rows[0] + x / 2, rows[1] + x / 2);
      const Pixels v = upsampled(rows[2] + x / 2, rows[3] + x / 2);
      const Colour even = converted(pairs & 255, u.even, v.even);
      const Colour odd = converted(pairs >> 8, u.odd, v.odd);
#pragma GCC unroll 3
      for (int c = 0; c < 3; ++c) {
        const i16x16 a = even.channels[c], b = odd.channels[c];
        store(to[c] + x - region.left, narrow(zip_low(a, b), zip_high(a, b)));
      }
    }
  }
}

}  // namespace feedline::webp
