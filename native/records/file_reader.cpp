#include "records/file_reader.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <memory>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "records/overlap.h"

namespace feedline {
namespace {

uint64_t stamp_of(const struct stat& status) {
#if defined(__APPLE__)
  const timespec written = status.st_mtimespec, changed = status.st_ctimespec;
#else
  const timespec written = status.st_mtim, changed = status.st_ctim;
#endif
  // The change time catches tools that put the modification time back.
  const int64_t facts[] = {status.st_size,  int64_t(status.st_ino), written.tv_sec,
                           written.tv_nsec, changed.tv_sec,         changed.tv_nsec};
  uint64_t hash = 0;
  for (const int64_t fact : facts) {
    hash = (hash ^ uint64_t(fact)) * 0x9E3779B97F4A7C15;
    hash ^= hash >> 32;
  }
  return hash | 1;
}

constexpr int kMostWaitsForAHandle = 1000;
constexpr std::chrono::milliseconds kWaitForAHandle{1};

void place_end_to_end(std::span<const int64_t> lengths, int64_t size_limit, size_t room_size,
                      std::span<int64_t> starts) {
  const size_t outside = room_size + 1;  // Counting stops here, so that it cannot overflow.
  size_t next = 0;
  for (size_t i = 0; i < lengths.size(); ++i) {
    starts[i] = next;
    if (lengths[i] > 0 && lengths[i] <= size_limit) next = std::min(next + lengths[i], outside);
  }
}

// Gives the start of `length` more bytes. If they do not fit, it leaves the room to other files.
size_t take_room(std::atomic<size_t>& used, size_t length, size_t room_size) {
  size_t start = used;
  while (start + length <= room_size && !used.compare_exchange_weak(start, start + length))
    continue;
  return start;
}

}  // namespace

int64_t OpenFile::switch_to(int64_t file) {
  if (file != file_ || handle_ < 0) fault_ = open(file);
  return fault_;
}

int64_t OpenFile::read(int64_t offset, std::span<uint8_t> into) const {
  while (!into.empty()) {
    const ssize_t got = pread(handle_, into.data(), into.size(), offset);
    if (got == 0) return kCutShort;
    if (got < 0 && errno == EINTR) continue;
    if (got < 0) return errno;
    into = into.subspan(got);
    offset += got;
  }
  return 0;
}

int64_t OpenFile::open(int64_t file) {
  close();
  paths_.spell(file, path_);
  file_ = file;
  do {
    // Without O_NONBLOCK, opening a named pipe would wait for ever.
    handle_ = ::open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  } while (handle_ < 0 && errno == EINTR);
  return handle_ < 0 ? errno : look_again();
}

int64_t OpenFile::look_again() {
  struct stat status;
  if (fstat(handle_, &status) != 0) return errno;
  size_ = status.st_size;
  stamp_ = stamp_of(status);
  return S_ISREG(status.st_mode) ? int64_t{0} : kNotAFile;
}

void OpenFile::close() {
  if (handle_ >= 0) ::close(handle_);
  handle_ = -1;
}

void PathTable::spell(int64_t file, std::string& path) const {
  if (file < 0 || static_cast<size_t>(file) + 1 >= bounds.size()) {
    throw std::out_of_range("a file number lies outside the table of paths");
  }
  path.assign(root).append(names.substr(bounds[file], bounds[file + 1] - bounds[file]));
}

void stamp_files(const PathTable& paths, std::span<const int64_t> files,
                 std::span<uint64_t> stamps) {
  if (files.size() != stamps.size()) throw std::invalid_argument("each file needs one stamp");
  // A shard is asked about once, however many of its samples come.
  std::vector<int64_t> distinct(files.begin(), files.end());
  std::ranges::sort(distinct);
  distinct.erase(std::unique(distinct.begin(), distinct.end()), distinct.end());
  std::vector<uint64_t> found(distinct.size());
  Requests requests(distinct.size());
  make_requests(requests, [&] {
    return [&, path = std::string()](size_t i) mutable -> int64_t {
      paths.spell(distinct[i], path);
      struct stat status;
      found[i] = stat(path.c_str(), &status) == 0 ? stamp_of(status) : 1;
      return 0;
    };
  });
  for (size_t i = 0; i < files.size(); ++i) {
    stamps[i] = found[std::ranges::lower_bound(distinct, files[i]) - distinct.begin()];
  }
}

bool ReadList::is_whole() const {
  if (offsets.empty() && lengths.empty()) return true;
  if (offsets.size() == files.size() && lengths.size() == files.size()) return false;
  throw std::invalid_argument("the columns of a read list differ in length");
}

size_t read_files(const PathTable& paths, const ReadList& reads, int64_t size_limit,
                  std::span<uint8_t> room, const ReadResults& results) {
  const size_t count = reads.files.size();
  const bool whole = reads.is_whole();
  if (results.starts.size() != count || results.lengths.size() != count ||
      results.faults.size() != count) {
    throw std::invalid_argument("each read needs a place for its results");
  }

  if (!whole) place_end_to_end(reads.lengths, size_limit, room.size(), results.starts);
  Requests requests(count);
  std::atomic<size_t> used_by_whole_files = 0;
  const auto read_one = [&](OpenFile& file, size_t i) -> int64_t {
    int64_t& fault = results.faults[i] = file.switch_to(reads.files[i]);
    const int64_t offset = whole ? 0 : reads.offsets[i];
    const int64_t length = !whole ? reads.lengths[i] : fault ? 0 : file.size();
    results.lengths[i] = length;
    if (!fault && !file.holds(offset, length)) fault = kCutShort;
    if (!fault && length > size_limit) fault = kTooLarge;
    if (fault) return 0;
    if (whole) results.starts[i] = take_room(used_by_whole_files, length, room.size());
    const size_t start = results.starts[i];
    if (start + length > room.size()) {
      requests.stop_at(i);
      return 0;
    }
    fault = file.read(offset, room.subspan(start, length));
    return length;
  };
  make_requests(requests, [&] {
    return [&, file = std::make_shared<OpenFile>(paths)](size_t i) { return read_one(*file, i); };
  });
  // Helpers may have taken the process's last handles, and those of other calls may hold them yet.
  OpenFile file(paths);
  int waits = 0;
  for (size_t i = 0; i < requests.end(); ++i) {
    if (results.faults[i] == EMFILE) read_one(file, i);
    for (; results.faults[i] == EMFILE && waits < kMostWaitsForAHandle; ++waits) {
      std::this_thread::sleep_for(kWaitForAHandle);
      read_one(file, i);
    }
  }
  return requests.end();
}

}  // namespace feedline
