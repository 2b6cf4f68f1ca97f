// TFRecord framing: a length, its checksum, the payload, and its checksum.
#pragma once

#include "records/fields.h"

namespace feedline::records {

// Whether the bytes begin with a length and its checksum.
bool starts_tfrecord(Bytes bytes);

// The payload of a framed record. Throws Damage.
Range unframe(Window& data, Range record, bool check_crc);

// Finds every record, and surveys the sound ones. A stretch whose framing is broken counts as one
// record, and the scan resumes at the next sound header.
Index scan_tfrecord(Window& file, bool check_crc);

}  // namespace feedline::records
