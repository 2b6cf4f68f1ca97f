// Deferred reads: a chunk is planned from the headers of its images, and each image is read only
// when it runs. So a chunk of thousands of samples holds no files, and a file is decoded while it
// is in the processor's cache. It suits only quick storage, such as the page cache.
#pragma once

#include <atomic>
#include <chrono>
#include <optional>
#include <span>
#include <vector>

#include "program.h"
#include "records/file_reader.h"
#include "records/framing.h"

namespace feedline {

// Where one image lies, and what it was planned as. A row of `places` in io/deferred.py.
struct Place {
  int64_t file = 0, stamp = 0;
  int64_t offset = 0, length = 0;             // Of its record, or of the whole file.
  int64_t image_start = 0, image_length = 0;  // Within that.
  int64_t height = 0, width = 0, channels = 0, orientation = 0;
  // Unless they are -1: the last four bytes of the record, and the CRC-32C of the image.
  int64_t footer = -1, checksum = -1;
};

// Tells reads that wait for storage from a thread that loses its core now and then.
class SlowReads {
 public:
  using Clock = std::chrono::steady_clock;

  SlowReads(double quick_seconds, int most) : quick_seconds_(quick_seconds), most_(most) {}

  void count(Clock::time_point started, int64_t bytes);
  bool are_too_many() const { return score_ >= most_ * kQuickReadsToForgetOne; }

 private:
  static constexpr int kQuickReadsToForgetOne = 32;

  const double quick_seconds_;
  const int most_;
  std::atomic<int> score_ = 0;
};

// What a sample's bytes hold.
struct Contents {
  // The values to take from a record, its image first. Without any, the bytes are the image.
  std::vector<records::Request> wanted;
  records::Framing framing = records::kExample;
  bool is_encoded = true;
};

struct Headers {
  // For the first samples. Those that are in `table.errors` have to be read in the usual way.
  std::vector<Place> places;
  // Bytes are given as places in `strings`, except the image's, which is not read.
  records::Table table;
  std::vector<uint8_t> strings;
};

// It ends early once the strings fill `room` bytes. Empty if the storage is slow.
std::optional<Headers> read_headers(const PathTable& paths, const ReadList& reads,
                                    const Contents& contents, size_t room, double quick_seconds);

class DeferredImages : public ImageReader {
 public:
  // Images that are not encoded are uint8 pixels. Those in checked TFRecords are checked here.
  DeferredImages(PathTable paths, std::span<const Place> places, bool is_encoded, bool is_checked,
                 double quick_seconds);

  size_t record_size(int number) const override { return places_[number].length; }
  // Declines a file that is not as it was planned, and all files once the storage has turned slow.
  std::optional<Input::Image> read(int number, std::span<uint8_t> record) override;

 private:
  bool read_record(const Place& place, std::span<uint8_t> record);

  PathTable paths_;
  std::span<const Place> places_;
  bool is_encoded_, is_checked_;
  SlowReads slow_reads_;
};

}  // namespace feedline
