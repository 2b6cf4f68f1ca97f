// Any bytes as a WebDataset tar. The scan lists samples in order and inside the file, the same from
// memory as from disk, and each has a name. The list of an archive's members is likewise in
// order and inside the file.
#include "records/tar.h"

#include "fuzz/input.h"
#include "tests/reading.h"

using namespace feedline::records;
using namespace feedline::tests;

namespace {

// Bit n of `repairs` mends the checksum of header n, so that changes get past it.
void repair(std::span<uint8_t> file, uint8_t repairs) {
  for (; file.size() >= 512; file = file.subspan(512)) {
    if (file[257] != 'u') continue;
    if (repairs & 1) seal_tar_header(file.first(512));
    repairs = std::rotr(repairs, 1);
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  Input input(data, size);
  repair(input.file, ~input.byte());
  starts_tar(input.file);
  Window memory(input.file), file = file_of(input.file);
  const TarIndex index = scan_tar(file);
  CHECK(index.records == scan_tar(memory).records);
  CHECK(size_t(std::ranges::count(index.names, '\0')) == index.records.size());
  uint64_t end = 0;
  for (const Range sample : index.records) {
    CHECK(end <= sample.begin && sample.begin < sample.end && sample.end <= memory.size());
    end = sample.end;
  }
  const Request requests[] = {{"png;jpg", Kind::kBytes}, {"cls", Kind::kInt}};
  const Table table = tabulate(index.records, 2, [&](Range sample, auto& columns) {
    CHECK(!list_members(memory, sample).empty());
    take_members(memory, sample, requests, columns);
  });
  check_inside(table.columns[0], memory.size());
  try {
    const TarListing listing = list_tar(file);
    CHECK(listing.places == list_tar(memory).places);
    CHECK(3 * size_t(std::ranges::count(listing.texts, '\0')) == 2 * listing.places.size());
    end = 0;
    for (size_t i = 0; i < listing.places.size(); i += 3) {
      const uint64_t start = listing.places[i + 1], length = listing.places[i + 2];
      CHECK(end < start && start <= memory.size() && length <= memory.size() - start);
      end = start + length;
    }
  } catch (const Damage&) {
  }
  return 0;
}
