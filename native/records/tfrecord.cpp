#include "records/tfrecord.h"

#include <bit>
#include <optional>

#include "records/crc32c.h"
#include "records/example.h"
#include "simd.h"

namespace feedline::records {
namespace {

constexpr uint64_t kHeader = 12, kFooter = 4;

uint32_t masked(uint32_t crc) { return std::rotr(crc, 15) + 0xA282EAD8; }

bool payload_is_sound(Window& data, Range payload) {
  constexpr uint64_t kPiece = 256 << 10;
  uint32_t crc = 0;
  for (uint64_t at = payload.begin; at < payload.end; at += kPiece) {
    crc = crc32c(data.view(at, std::min(kPiece, payload.end - at)), crc);
  }
  return masked(crc) == simd::load<uint32_t>(data.view(payload.end, kFooter).data());
}

Range payload_of(Range record) { return {record.begin + kHeader, record.end - kFooter}; }

// The record that starts at `at`, if its header is sound and the file can hold it.
std::optional<Range> record_at(Window& file, uint64_t at, bool check_crc) {
  if (file.size() - at < kHeader + kFooter) return {};
  const Bytes header = file.view(at, kHeader);
  const auto length = simd::load<uint64_t>(header.data());
  if (length > std::min(file.size() - at, kLargestRecord) - kHeader - kFooter) return {};
  if (check_crc && !starts_tfrecord(header)) return {};
  return Range{at, at + kHeader + length + kFooter};
}

// The start of the first sound header in `within`, or its end.
uint64_t resynchronise(Window& file, Range within) {
  uint64_t at = within.begin;
  while (at < within.end && !record_at(file, at, true)) ++at;
  return at;
}

void add_to_survey(Window& file, Range payload, bool check_crc, Survey& survey) {
  try {
    const std::vector<Seen> features = list_features(file, payload);
    // Checking every payload would read every image, so only those that change the result are.
    if (check_crc && survey.is_news(features) && !payload_is_sound(file, payload)) return;
    survey.add(features);
  } catch (const Damage&) {
    // Reading the record reports it.
  }
}

}  // namespace

bool starts_tfrecord(Bytes bytes) {
  return bytes.size() >= kHeader &&
         masked(crc32c(bytes.first(8))) == simd::load<uint32_t>(&bytes[8]);
}

Range unframe(Window& data, Range record, bool check_crc) {
  if (record.size() == 0) throw Damage("the file ends before this record");
  if (record.size() < kHeader) throw Damage("the file ends inside the record's header");
  const Bytes header = data.view(record.begin, kHeader);
  if (check_crc && !starts_tfrecord(header)) {
    throw Damage("the record's length does not match its checksum");
  }
  const auto length = simd::load<uint64_t>(header.data());
  if (record.size() < kHeader + kFooter || length != record.size() - kHeader - kFooter) {
    throw Damage("the record claims " + std::to_string(length) +
                 " bytes that are not there: the file is cut short or the length is wrong");
  }
  if (check_crc && !payload_is_sound(data, payload_of(record))) {
    throw Damage("the record's data does not match its checksum");
  }
  return payload_of(record);
}

Index scan_tfrecord(Window& file, bool check_crc) {
  Index index;
  // A broken stretch is listed by its header alone, so reading it allocates nothing for its length.
  const auto header_at = [&](uint64_t at) {
    return Range{at, std::min(at + kHeader, file.size())};
  };
  uint64_t searched = 0;
  for (uint64_t at = 0; at < file.size();) {
    if (const auto record = record_at(file, at, check_crc)) {
      index.records.push_back(*record);
      add_to_survey(file, payload_of(*record), check_crc, index.survey);
      at = record->end;
      continue;
    }
    // The fault may lie with the record before, if its length swallowed others. No stretch is
    // searched twice, which keeps the scan linear.
    if (!index.records.empty() && index.records.back().begin >= searched) {
      Range& before = index.records.back();
      searched = at;
      if (!payload_is_sound(file, payload_of(before))) {
        if (const uint64_t inner = resynchronise(file, {before.begin + 1, at}); inner < at) {
          before = header_at(before.begin);
          at = inner;
          continue;
        }
      }
    }
    index.records.push_back(header_at(at));
    at = resynchronise(file, {at + 1, file.size()});
  }
  return index;
}

}  // namespace feedline::records
