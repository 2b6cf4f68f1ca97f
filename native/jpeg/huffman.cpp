#include "jpeg/huffman.h"

#include <algorithm>

namespace feedline::jpeg {

void Code::assign(Bytes table, bool raw) {
  count_ = 0;
  fewest_bits_ = 32;
  int code = 0;
  for (uint8_t length = 1; length <= 16; ++length, code *= 2) {
    offsets_[length - 1] = int(count_) - code;
    for (uint8_t byte : table.subspan(16 + count_, table[length - 1])) {
      const uint8_t zeros = byte >> 4, size = byte & 15;
      const bool ends_block = !raw && size == 0 && zeros != 15;
      symbols_[count_++] = {length, size, uint8_t(ends_block ? 0 : zeros + 1)};
      if (!ends_block) fewest_bits_ = std::min(fewest_bits_, length + size);
      ++code;
    }
    limits_[length - 1] = code << (16 - length);
  }
}

bool Codes::assign(const Header& header) {
  bool changed = sampling_ != header.sampling;
  const auto remember = [&](std::vector<uint8_t>& source, Bytes table) {
    if (std::ranges::equal(source, table)) return;
    source.assign(table.begin(), table.end());
    changed = true;
  };
  for (int i = 0; i < header.sampling.components; ++i) {
    remember(sources_[2 * i], header.components[i].dc);
    remember(sources_[2 * i + 1], header.components[i].ac);
  }
  if (!changed) return false;

  sampling_ = header.sampling;
  count_ = 0;
  const Component* before = nullptr;
  for (int block = 0; block < sampling_.blocks(); ++block) {
    const Component& now = header.components[sampling_.component_of(block)];
    if (!before || !std::ranges::equal(now.dc, before->dc) ||
        !std::ranges::equal(now.ac, before->ac)) {
      slots_[count_].dc.assign(now.dc, true);
      slots_[count_++].ac.assign(now.ac, false);
    }
    slot_of_[block] = count_ - 1;
    before = &now;
  }
  return true;
}

}  // namespace feedline::jpeg
