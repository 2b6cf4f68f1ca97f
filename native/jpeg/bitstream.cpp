#include "jpeg/bitstream.h"

namespace feedline::jpeg {
namespace {

constexpr uint8_t kRestart0 = 0xD0;
constexpr size_t kMaxBytes = (size_t{1} << 28) - 2 * Bitstream::kPadding;

// One bit for each byte, set if it is 0xFF.
uint64_t full_bytes(simd::u8x32 bytes) { return simd::top_bits(bytes & ~(bytes + 1)); }

// From index 64 - n on, a mask of the bytes after the nth.
constexpr auto kLater = [] {
  std::array<uint8_t, 128> mask{};
  std::fill(mask.begin() + 65, mask.end(), 0xFF);
  return mask;
}();

// Copies data, dropping the zero after each 0xFF, until `from` is at a marker or at the last byte.
void copy_to_marker(const uint8_t*& from, const uint8_t* end, uint8_t*& to) {
  constexpr uint64_t kLast = uint64_t{1} << 63;
  const uint8_t* in = from;
  uint8_t* out = to;
  // One turn handles the first 0xFF of 64 bytes, without a branch on whether there is one.
  while (end - in > 65) {
    using simd::u8x32, simd::load;
    const uint64_t found = full_bytes(load<u8x32>(in)) | full_bytes(load<u8x32>(in + 32)) << 32;
    __builtin_prefetch(in + std::min<ptrdiff_t>(end - in, 2048));
    const size_t plain = std::countr_zero(found | kLast), stuffed = found != 0;
    if (in[plain + 1] & -stuffed) break;
    for (int i : {0, 32}) {
      const auto later = load<u8x32>(&kLater[64 - plain + i]);
      simd::store(out + i, (load<u8x32>(in + i) & ~later) | (load<u8x32>(in + i + 1) & later));
    }
    // A fixed step lets the next turn begin before this one has found anything.
    if (__builtin_expect_with_probability(!(found & ((found - 1) | kLast)), true, 0.999)) {
      in += 64, out += 64 - stuffed;
    } else {
      in += plain + 2, out += plain + 1;
    }
  }
  while (end - in > 1 && (in[0] != 0xFF || in[1] == 0)) {
    *out++ = *in;
    in += *in == 0xFF ? 2 : 1;
  }
  from = in;
  to = out;
}

}  // namespace

Bytes Bitstream::load(Bytes scan, size_t intervals) {
  if (scan.size() > kMaxBytes) return {};
  const uint8_t *from = scan.data(), *const end = from + scan.size();
  uint8_t* const start = bytes_.reserve(scan.size() + kPadding);
  uint8_t* to = start;
  bounds_.assign(1, 0);
  while (true) {
    copy_to_marker(from, end, to);
    if (end - from < 2) return {};
    while (from + 1 < end && *from == 0xFF) ++from;
    const uint8_t marker = *from++;
    const size_t interval = bounds_.size() - 1;
    bounds_.push_back(size_ = 8 * (to - start));
    // Some encoders also put a restart marker after the last interval.
    if ((marker & ~7) != kRestart0)
      return interval + 1 >= intervals ? Bytes(from - 2, end) : Bytes();
    if (marker != kRestart0 + interval % 8 || interval >= intervals) return {};
  }
}

bool Bitstream::clear(const Header& header) {
  const size_t most = header.scan.size() + 2 * header.mcu_rows();
  if (most > kMaxBytes) return false;
  bytes_.reserve(most + kPadding);
  size_ = 0;
  return true;
}

void Bitstream::append_to_marker(Bytes& part) {
  const uint8_t *from = part.data(), *const end = from + part.size();
  uint8_t* to = bytes_.data() + size_ / 8;
  copy_to_marker(from, end, to);
  size_ = 8 * (to - bytes_.data());
  while (from < end && *from++ == 0xFF) continue;
  part = {from, end};
}

}  // namespace feedline::jpeg
