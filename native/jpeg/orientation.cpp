#include "jpeg/orientation.h"

#include <cstring>
#include <string_view>

namespace feedline::jpeg {
namespace {

std::optional<uint32_t> from_exif(Bytes tiff) {
  constexpr uint32_t kOrientationTag = 0x112, kShort = 3, kLong = 4;
  constexpr size_t kEntrySize = 12;
  if (tiff.size() < 8 || tiff[0] != tiff[1] || (tiff[0] != 'I' && tiff[0] != 'M')) return {};
  const auto number = [&](size_t at, int size) {
    uint32_t value = 0;
    for (int i = 0; i < size; ++i)
      value = value << 8 | tiff[at + (tiff[0] == 'M' ? i : size - 1 - i)];
    return value;
  };
  const size_t directory = number(4, 4);
  if (directory > tiff.size() - 2) return {};
  size_t entry = directory + 2;
  for (int left = number(directory, 2); left > 0 && entry + kEntrySize <= tiff.size(); --left) {
    const uint32_t tag = number(entry, 2), type = number(entry + 2, 2);
    if (tag == kOrientationTag && (type == kShort || type == kLong)) {
      return number(entry + 8, type == kShort ? 2 : 4);
    }
    entry += kEntrySize;
  }
  return {};
}

std::optional<uint32_t> from_xmp(Bytes xmp) {
  for (std::string_view start : {"tiff:Orientation=\"", "tiff:Orientation>"}) {
    if (xmp.size() <= start.size()) continue;
    const void* found = memmem(xmp.data(), xmp.size() - 1, start.data(), start.size());
    if (found) return static_cast<const uint8_t*>(found)[start.size()] - '0';
  }
  return {};
}

}  // namespace

int orientation(Bytes exif, Bytes xmp) {
  std::optional<uint32_t> value = from_exif(exif);
  if (!value) value = from_xmp(xmp);
  return value >= 1u && value <= 8u ? *value : 1;
}

}  // namespace feedline::jpeg
