// Undoes PNG's row filters.
#pragma once

#include <cstddef>
#include <cstdint>

namespace feedline::png {

// Bytes that may be read or written past the end of a row.
inline constexpr size_t kRowSlack = 8;

struct Rows {
  uint8_t* data;
  size_t stride;

  uint8_t* operator[](size_t y) const { return data + y * stride; }
};

// Each row of `in` is a filter type and then pixels of 1 to 8 bytes. The first `bytes` of those go
// to `out`, which must follow a row of zeros. False if a row has an unknown type.
bool unfilter(Rows in, size_t rows, size_t bytes, size_t pixel_bytes, Rows out);

}  // namespace feedline::png
