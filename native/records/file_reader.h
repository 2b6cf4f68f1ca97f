#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace feedline {

// Path i is `root` followed by the bytes of `names` from bounds[i] to bounds[i + 1].
struct PathTable {
  std::string_view root;
  std::string_view names;
  std::span<const int64_t> bounds;

  void spell(int64_t file, std::string& path) const;
};

// For each file, a hash of its size, inode and times, which is never zero.
void stamp_files(const PathTable& paths, std::span<const int64_t> files,
                 std::span<uint64_t> stamps);

// What to read: whole files, or where `offsets` and `lengths` are not empty, one range of each.
struct ReadList {
  std::span<const int64_t> files;
  std::span<const int64_t> offsets;
  std::span<const int64_t> lengths;

  // Throws if the columns differ in length.
  bool is_whole() const;
};

// One entry for each read. A failed read keeps its length, and its start means nothing.
struct ReadResults {
  std::span<int64_t> starts;
  std::span<int64_t> lengths;
  std::span<int64_t> faults;  // 0, an errno or a ReadFault.
};

enum ReadFault : int64_t { kTooLarge = -1, kCutShort = -2, kNotAFile = -3 };

// Holds one file open at a time, so that neighbouring ranges of a shard share a handle.
class OpenFile {
 public:
  explicit OpenFile(const PathTable& paths) : paths_(paths) {}
  OpenFile(const OpenFile&) = delete;
  OpenFile& operator=(const OpenFile&) = delete;
  ~OpenFile() { close(); }

  // As of the opening, or of the last look_again().
  int64_t size() const { return size_; }
  uint64_t stamp() const { return stamp_; }
  bool holds(int64_t offset, int64_t length) const {
    return offset >= 0 && length >= 0 && length <= size_ - offset;
  }

  // Each returns 0 or a fault.
  int64_t switch_to(int64_t file);
  int64_t look_again();
  int64_t read(int64_t offset, std::span<uint8_t> into) const;

 private:
  int64_t open(int64_t file);
  void close();

  const PathTable& paths_;
  std::string path_;
  int64_t file_ = -1, size_ = 0, fault_ = 0;
  uint64_t stamp_ = 0;
  int handle_ = -1;
};

// Reads into `room` and returns how many reads were served, failed ones included. It stops at the
// first that does not fit, and leaves that one's length in `results`.
//
// Ranges lie end to end in their order. One that fails leaves a gap, unless its length is negative
// or over the limit. Whole files lie in any order, since many are read at once from slow storage.
//
// It uses pread, since a mapped file that shrinks or loses its server kills the process.
size_t read_files(const PathTable& paths, const ReadList& reads, int64_t size_limit,
                  std::span<uint8_t> room, const ReadResults& results);

}  // namespace feedline
