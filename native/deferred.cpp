#include "deferred.h"

#include <stdexcept>

#include "records/crc32c.h"
#include "simd.h"

namespace feedline {
namespace {

using records::Bytes;
using records::Damage;
using records::Range;
using records::Window;

// How many slow reads show that the storage is slow. Giving up costs more once a chunk is planned.
constexpr int kMostSlowHeaders = 4, kMostSlowImages = 16;
constexpr int64_t kLongestRecord = 1 << 30;  // Sizes in an Image are ints.
constexpr double kQuickSecondsAByte = 1e-9;

// Most JPEGs' headers end in the first bytes, but EXIF data or a colour profile can make one much
// longer. Other formats are probed whole, as a tag may follow their pixels.
FileInfo probe_start(Window& record, Range image) {
  const bool is_jpeg = image.size() && record.view(image.begin, 1)[0] == 0xFF;
  for (uint64_t count = is_jpeg ? 2 << 10 : image.size();; count *= 4) {
    const Bytes start = record.view(image.begin, std::min(count, image.size()));
    if (const auto info = probe(start)) return *info;
    if (count >= image.size()) throw Damage("the core does not decode it");
  }
}

// Fills the last row of the columns, and gives the range of the image.
Range take_values(Window& record, const Contents& contents, std::vector<records::Column>& columns,
                  std::vector<uint8_t>& strings) {
  if (contents.wanted.empty()) return {0, record.size()};
  // The checksum covers the image, so it has to wait.
  const bool is_checked = contents.framing == records::kTfRecord;
  const auto framing = is_checked ? records::kUncheckedTfRecord : contents.framing;
  records::take_values(record, {0, record.size()}, framing, contents.wanted, columns);
  if (columns[0].counts.back() != 1) throw Damage("it has not one image");

  for (size_t i = 1; i < columns.size(); ++i) {
    if (contents.wanted[i].kind != records::Kind::kBytes) continue;
    const auto spans = std::span(columns[i].values).last(2 * columns[i].counts.back());
    for (size_t k = 0; k < spans.size(); k += 2) {
      const Bytes value = record.view(spans[k], spans[k + 1]);
      spans[k] = strings.size();
      strings.insert(strings.end(), value.begin(), value.end());
    }
  }
  const auto image = std::span(columns[0].values).last(2);
  return {uint64_t(image[0]), uint64_t(image[0] + image[1])};
}

bool is_sound_tfrecord(Bytes bytes) {
  try {
    Window record(bytes);
    records::unframe(record, {0, record.size()}, true);
    return true;
  } catch (const Damage&) {
    return false;
  }
}

bool has_planned_header(Bytes file, const Place& place) {
  const auto info = probe(file);
  return info && info->shape.height == place.height && info->shape.width == place.width &&
         info->shape.channels == place.channels && info->orientation == place.orientation;
}

}  // namespace

void SlowReads::count(Clock::time_point started, int64_t bytes) {
  const double seconds = std::chrono::duration<double>(Clock::now() - started).count();
  if (seconds > quick_seconds_ + kQuickSecondsAByte * bytes) {
    score_ += kQuickReadsToForgetOne;
  } else if (score_ > 0) {
    --score_;
  }
}

std::optional<Headers> read_headers(const PathTable& paths, const ReadList& reads,
                                    const Contents& contents, size_t room, double quick_seconds) {
  const bool whole = reads.is_whole();
  if (!contents.wanted.empty() && contents.wanted[0].kind != records::Kind::kBytes) {
    throw std::invalid_argument("a record's first value must be its image");
  }
  Headers found{{}, records::Table(contents.wanted.size()), {}};
  OpenFile file(paths);
  SlowReads slow_reads(quick_seconds, kMostSlowHeaders);
  for (size_t i = 0; i < reads.files.size() && found.strings.size() <= room; ++i) {
    const auto started = SlowReads::Clock::now();
    int64_t bytes_read = 0;
    Place& place = found.places.emplace_back();
    found.table.add_row([&](std::vector<records::Column>& columns) {
      if (file.switch_to(place.file = reads.files[i])) throw Damage("it cannot be opened");
      place.stamp = file.stamp();
      place.offset = whole ? 0 : reads.offsets[i];
      place.length = whole ? file.size() : reads.lengths[i];
      if (!file.holds(place.offset, place.length) || place.length > kLongestRecord) {
        throw Damage("its length is wrong");
      }
      Window record(place.length, [&](uint64_t offset, std::span<uint8_t> into) {
        if (file.read(place.offset + offset, into)) throw Damage("it cannot be read");
        bytes_read += into.size();
      });
      const Range image = take_values(record, contents, columns, found.strings);
      place.image_start = image.begin;
      place.image_length = image.size();
      if (!contents.is_encoded) return;
      const FileInfo info = probe_start(record, image);
      place.height = info.shape.height;
      place.width = info.shape.width;
      place.channels = info.shape.channels;
      place.orientation = info.orientation;
    });
    slow_reads.count(started, bytes_read);
    if (slow_reads.are_too_many()) return {};
  }
  return found;
}

DeferredImages::DeferredImages(PathTable paths, std::span<const Place> places, bool is_encoded,
                               bool is_checked, double quick_seconds)
    : paths_(paths),
      places_(places),
      is_encoded_(is_encoded),
      is_checked_(is_checked),
      slow_reads_(quick_seconds, kMostSlowImages) {
  for (const Place& place : places) {
    const double pixels = double(place.height) * place.width * place.channels;
    if (place.length < (place.footer < 0 ? 1 : 4) || place.length > kLongestRecord ||
        std::min(place.image_start, place.image_length) < 0 ||
        place.image_start > place.length - place.image_length ||
        std::min({place.height, place.width, place.channels}) < 1 ||
        (!is_encoded && pixels > place.image_length)) {
      throw std::out_of_range("an image lies outside its record");
    }
  }
}

std::optional<Input::Image> DeferredImages::read(int number, std::span<uint8_t> record) {
  const Place& place = places_[number];
  const auto image = record.subspan(place.image_start, place.image_length);
  if (slow_reads_.are_too_many() || !read_record(place, record) ||
      (is_checked_ && !is_sound_tfrecord(record)) ||
      (place.footer >= 0 && place.footer != simd::load<uint32_t>(record.last(4).data())) ||
      (place.checksum >= 0 && place.checksum != records::crc32c(image))) {
    return {};
  }
  if (is_encoded_) {
    if (!has_planned_header(image, place)) return {};
    return Bytes(image);
  }
  const int height = place.height, width = place.width, channels = place.channels;
  return Array{image.data(), Dtype::u8, height, width, channels, width * channels, channels, 1};
}

bool DeferredImages::read_record(const Place& place, std::span<uint8_t> record) {
  const auto started = SlowReads::Clock::now();
  OpenFile file(paths_);
  // The stamp is taken last, so that it also shows a change during the read.
  const bool is_same = !file.switch_to(place.file) && !file.read(place.offset, record) &&
                       !file.look_again() && int64_t(file.stamp()) == place.stamp;
  slow_reads_.count(started, record.size());
  return is_same;
}

}  // namespace feedline
