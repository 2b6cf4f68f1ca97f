// WebDataset tars. Neighbouring members that agree up to the first dot of their base name are one
// sample; the rest of the name, in lower case, is the member's field.
#pragma once

#include "records/fields.h"

namespace feedline::records {

// Whether the bytes begin with a member's header.
bool starts_tar(Bytes bytes);

struct TarIndex : Index {
  std::string names;      // Each sample's key, followed by a zero byte.
  std::string scattered;  // A member that lies apart from the rest of its sample, if there is one.
};

// Finds every sample. Damage spoils the sample it falls in, and the scan resumes at the next
// header.
TarIndex scan_tar(Window& file);

// The same, with each member's data as a record under the member's whole name. Damage gives an
// empty record without a name.
TarIndex scan_tar_members(Window& file);

// Every member of any tar, in order.
struct TarListing {
  // For each its type, and the offset and size of its data. The type is '0' for a file, '1' for a
  // hard link, '2' for a symbolic one, '5' for a folder, 'S' for a sparse file, or as stored.
  std::vector<int64_t> places;
  std::string texts;  // For each its name and what it links to, both followed by a zero byte.
};

// Throws Damage, also for a tar that lacks its end.
TarListing list_tar(Window& file);

// The names of a sample's members. Throws Damage.
std::vector<std::string> list_members(Window& data, Range sample);

// Fills the last row of each request's column. A key may list alternatives, as in "jpg;png", and
// Kind::kInt reads the member as a decimal number. Throws Damage.
void take_members(Window& data, Range sample, std::span<const Request> requests,
                  std::vector<Column>& columns);

}  // namespace feedline::records
