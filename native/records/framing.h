// Takes values from a record of any format.
#pragma once

#include "records/example.h"
#include "records/tar.h"
#include "records/tfrecord.h"

namespace feedline::records {

// How the bytes of one record are laid out. The numbers are those of formats/records/values.py.
enum Framing { kExample, kTfRecord, kUncheckedTfRecord, kTar, kTarMembers };

// Fills the last row of each request's column. Throws Damage.
inline void take_values(Window& data, Range record, Framing framing,
                        std::span<const Request> requests, std::vector<Column>& columns) {
  if (framing == kTar) return take_members(data, record, requests, columns);
  if (framing != kExample) record = unframe(data, record, framing == kTfRecord);
  take_features(data, record, requests, columns);
}

}  // namespace feedline::records
