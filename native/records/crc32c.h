#pragma once

#include "records/window.h"

namespace feedline::records {

// The Castagnoli CRC. Pass an earlier result as `before` to continue it.
uint32_t crc32c(Bytes bytes, uint32_t before = 0);

}  // namespace feedline::records
