// The checksum of zip and gzip. TFRecord uses another polynomial: see crc32c.h.
#pragma once

#include "records/window.h"

namespace feedline::records {

uint32_t crc32(Bytes bytes);

}  // namespace feedline::records
