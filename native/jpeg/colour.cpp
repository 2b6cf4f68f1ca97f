#include "jpeg/colour.h"

#include "simd.h"

namespace feedline::jpeg {
namespace {

using simd::i16x16, simd::u32x8, simd::u8x32;

struct Rgb {
  i16x16 red, green, blue;
};

// libjpeg's factors have 16 fractional bits. These have 15, and give the same for every input.
[[gnu::always_inline]] inline Rgb convert(i16x16 y, i16x16 cb, i16x16 cr) {
  const auto weights =
      (i16x16)simd::splat<u32x8>(uint16_t(-11277) | uint32_t(uint16_t(-23401)) << 16);
  const auto green = [&](i16x16 pairs) { return (simd::dot_pairs(pairs, weights) + 16384) >> 15; };
  const i16x16 low = simd::zip_low(cb, cr), high = simd::zip_high(cb, cr);
  return {y + cr + simd::scale(cr, 13173), y + simd::narrow(green(low), green(high)),
          y + cb + simd::scale(cb, 25297)};
}

}  // namespace

void upsample(const uint8_t* near, const uint8_t* far, int width, uint8_t* out) {
  const int16_t left_bias = far ? 8 : 4, right_bias = far ? 7 : 8;
  if (!far) far = near;
  const auto column = [&](int x) {
    const i16x16 own = simd::widen16(near + x);
    return own + own + own + simd::widen16(far + x);
  };
  for (int x = 0; 2 * x < width; x += 16) {
    const i16x16 centre = column(x) * 3;
    const i16x16 left = (centre + column(x - 1) + left_bias) >> 4;
    const i16x16 right = (centre + column(x + 1) + right_bias) >> 4;
    simd::store(out + 2 * x, (simd::u16x16)left | (simd::u16x16)right << 8);
  }
}

void to_rgb(uint8_t* y, uint8_t* cb, uint8_t* cr, int width) {
  for (int x = 0; x < width; x += 32) {
    const auto luma = simd::load<u8x32>(y + x), blue = simd::load<u8x32>(cb + x),
               red = simd::load<u8x32>(cr + x);
    const auto first = [](u8x32 bytes) { return (i16x16)simd::zip_low(bytes, u8x32{}); };
    const auto second = [](u8x32 bytes) { return (i16x16)simd::zip_high(bytes, u8x32{}); };
    const Rgb low = convert(first(luma), first(blue) - 128, first(red) - 128);
    const Rgb high = convert(second(luma), second(blue) - 128, second(red) - 128);
    simd::store(y + x, simd::narrow(low.red, high.red));
    simd::store(cb + x, simd::narrow(low.green, high.green));
    simd::store(cr + x, simd::narrow(low.blue, high.blue));
  }
}

}  // namespace feedline::jpeg
