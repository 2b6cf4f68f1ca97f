#include "records/crc32.h"

#include <array>
#include <cstring>

#if defined(__AVX2__)
#include <immintrin.h>
#elif defined(FEEDLINE_NEON)
#include <arm_acle.h>
#endif

namespace feedline::records {
namespace {

// Polynomials are reflected: the highest bit stands for x^0.
constexpr uint32_t times_x(uint32_t value) { return (value >> 1) ^ (value & 1 ? 0xEDB88320 : 0); }

// kSlices[k][b] is the CRC of byte b followed by k zero bytes.
constexpr auto kSlices = [] {
  std::array<std::array<uint32_t, 256>, 8> slices{};
  for (uint32_t byte = 0; byte < 256; ++byte) {
    uint32_t crc = byte;
    for (auto& slice : slices) {
      for (int bit = 0; bit < 8; ++bit) crc = times_x(crc);
      slice[byte] = crc;
    }
  }
  return slices;
}();

uint32_t add_bytes(uint32_t crc, Bytes bytes) {
  for (uint64_t word; bytes.size() >= sizeof word; bytes = bytes.subspan(sizeof word)) {
    std::memcpy(&word, bytes.data(), sizeof word);
#if defined(FEEDLINE_NEON)
    crc = __crc32d(crc, word);
#else
    word ^= crc;
    crc = 0;
#pragma GCC unroll 8
    for (int i = 0; i < 8; ++i) crc ^= kSlices[7 - i][(word >> 8 * i) & 255];
#endif
  }
  for (const uint8_t byte : bytes) crc = (crc >> 8) ^ kSlices[0][(crc ^ byte) & 255];
  return crc;
}

#if defined(__AVX2__)
constexpr size_t kLanes = 4, kStep = 16 * kLanes;

constexpr int64_t power_of_x(size_t exponent) {
  uint32_t power = 0x80000000;
  while (exponent--) power = times_x(power);
  return int64_t(power) << 1;  // A product of reflected numbers comes out one bit short.
}

// Tables would take a sixth of the time that a photo takes to decode. Carry-less multiplication
// instead replaces 16 bytes by others that leave the same remainder from one step further on.
// This takes whole steps off `bytes`, which must have one.
[[gnu::target("pclmul")]] uint32_t add_steps(uint32_t crc, Bytes& bytes) {
  constexpr int64_t kFirstHalf = power_of_x(8 * kStep + 32), kLastHalf = power_of_x(8 * kStep - 32);
  const __m128i powers = _mm_set_epi64x(kLastHalf, kFirstHalf);
  __m128i lanes[kLanes], next[kLanes];
  std::memcpy(lanes, bytes.data(), kStep);
  lanes[0] ^= _mm_cvtsi32_si128(crc);
  for (bytes = bytes.subspan(kStep); bytes.size() >= kStep; bytes = bytes.subspan(kStep)) {
    std::memcpy(next, bytes.data(), kStep);
#pragma GCC unroll 4
    for (size_t i = 0; i < kLanes; ++i) {
      lanes[i] = _mm_clmulepi64_si128(lanes[i], powers, 0x00) ^
                 _mm_clmulepi64_si128(lanes[i], powers, 0x11) ^ next[i];
    }
  }
  return add_bytes(0, {reinterpret_cast<const uint8_t*>(lanes), kStep});
}
#endif

}  // namespace

uint32_t crc32(Bytes bytes) {
  uint32_t crc = ~0u;
#if defined(__AVX2__)
  if (bytes.size() >= kStep && __builtin_cpu_supports("pclmul")) crc = add_steps(crc, bytes);
#endif
  return ~add_bytes(crc, bytes);
}

}  // namespace feedline::records
