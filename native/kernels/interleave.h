// Moves 32 pixels between three byte planes and packed RGB.
#pragma once

#include <array>

#include "simd.h"

namespace feedline {

// [part][channel]: 16 packed pixels fill three 16-byte parts, each with bytes of every channel.
using RgbPicks = std::array<std::array<std::array<uint8_t, 32>, 3>, 3>;

constexpr RgbPicks rgb_picks(bool packing, bool mirror = false) {
  RgbPicks picks{};
  for (auto& part : picks) {
    for (auto& channel : part) channel.fill(0x80);
  }
  for (int packed = 0; packed < 48; ++packed) {
    auto& indices = picks[packed / 16][packed % 3];
    const int pixel = mirror ? 15 - packed / 3 : packed / 3;
    const int to = packing ? packed % 16 : pixel, from = packing ? pixel : packed % 16;
    indices[to] = indices[to + 16] = from;
  }
  return picks;
}

alignas(
    32) inline constexpr RgbPicks kPack = rgb_picks(true),
                                  kPackMirrored = rgb_picks(true, true), kUnpack = rgb_picks(false);

// The three parts, in halves.
[[gnu::always_inline]] inline std::array<simd::u64x4, 3> packed_parts(simd::u8x32 red,
                                                                      simd::u8x32 green,
                                                                      simd::u8x32 blue,
                                                                      const RgbPicks& picks) {
  using namespace simd;
  const u8x32 planes[3] = {red, green, blue};
  std::array<u64x4, 3> parts{};
  for (int part = 0; part < 3; ++part) {
    for (int c = 0; c < 3; ++c) parts[part] |= (u64x4)pick(planes[c], load<u8x32>(&picks[part][c]));
  }
  return parts;
}

inline void pack_rgb(simd::u8x32 red, simd::u8x32 green, simd::u8x32 blue, uint8_t* to) {
  using namespace simd;
  const auto parts = packed_parts(red, green, blue, kPack);
  store(to, shuffle<0, 1, 4, 5>(parts[0], parts[1]));
  store(to + 32, shuffle<0, 1, 6, 7>(parts[2], parts[0]));
  store(to + 64, shuffle<2, 3, 6, 7>(parts[1], parts[2]));
}

inline void unpack_rgb(const uint8_t* from, uint8_t* red, ptrdiff_t plane_stride) {
  using namespace simd;
  u8x32 planes[3] = {};
  for (int part = 0; part < 3; ++part) {
    const u8x32 packed = load_halves(from + 16 * part, from + 48 + 16 * part);
    for (int c = 0; c < 3; ++c) planes[c] |= pick(packed, load<u8x32>(&kUnpack[part][c]));
  }
  for (int c = 0; c < 3; ++c) store(red + c * plane_stride, planes[c]);
}

// From pixels of four bytes, as Pillow keeps them. The last pixel's fourth byte is not read.
inline void unpack_rgbx(const uint8_t* from, uint8_t* red, ptrdiff_t plane_stride) {
  using namespace simd;
  const u32x8 parts[4] = {load<u32x8>(from), load<u32x8>(from + 32), load<u32x8>(from + 64),
                          load<u32x8>(from + 95) >> 8};
  for (int c = 0; c < 3; ++c) {
    const auto of = [&](int part) { return (i32x8)(parts[part] >> 8 * c & 0xFF); };
    store(red + c * plane_stride, to_bytes(of(0), of(1), of(2), of(3)));
  }
}

}  // namespace feedline
