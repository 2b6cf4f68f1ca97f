#include "records/tar.h"

#include <charconv>
#include <optional>
#include <set>
#include <unordered_map>

namespace feedline::records {
namespace {

constexpr uint64_t kBlock = 512, kLongestExtension = 1 << 20;
constexpr auto npos = std::string_view::npos;
constexpr std::string_view kClutter[] = {"thumbs.db", "desktop.ini", "readme.md", "readme.txt",
                                         "license.txt"};

uint64_t padded(uint64_t size) { return (size + kBlock - 1) / kBlock * kBlock; }

std::string_view until_zero(std::string_view text) { return text.substr(0, text.find('\0')); }

template <class Number>
std::optional<Number> parse_number(std::string_view text, int base) {
  constexpr std::string_view kBlank(" \t\r\n\0", 5);
  text.remove_prefix(std::min(text.find_first_not_of(kBlank), text.size()));
  text = text.substr(0, text.find_last_not_of(kBlank) + 1);
  Number value;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value, base);
  if (error != std::errc() || end != text.data() + text.size()) return {};
  return value;
}

bool is_header(std::string_view block) {
  const std::string_view stored = block.substr(148, 8);
  uint32_t sum = 8 * ' ';
  for (const uint8_t byte : block) sum += byte;
  for (const uint8_t byte : stored) sum -= byte;
  return parse_number<uint32_t>(stored, 8) == sum;
}

// Calls `visit(key, value)` for a pax header's records, each of which reads "LENGTH KEY=VALUE\n".
template <class Visit>
void for_each_pax_record(std::string_view records, Visit visit) {
  while (!records.empty()) {
    const size_t space = records.find(' ');
    const size_t length = parse_number<size_t>(records.substr(0, space), 10).value_or(0);
    if (space == npos || length < space + 2 || length > records.size()) {
      throw Damage("an extended tar header is damaged");
    }
    const std::string_view record = records.substr(space + 1, length - space - 2);
    if (const size_t sign = record.find('='); sign != npos) {
      visit(record.substr(0, sign), until_zero(record.substr(sign + 1)));
    }
    records.remove_prefix(length);
  }
}

// In octal, or from 8 GiB on in binary after a marking byte.
std::optional<uint64_t> parse_size(std::string_view field) {
  if (!field.starts_with(std::string_view("\x80\0\0\0", 4))) {
    return parse_number<uint64_t>(field, 8);
  }
  uint64_t size = 0;
  for (const uint8_t byte : field.substr(4)) size = size << 8 | byte;
  return size;
}

struct Member {
  std::string name, key, field;  // No field: not part of any sample.
  Range data;
  char type = 0;  // As in `TarListing`. Zero for the empty block that ends an archive.
  std::string link;
};

void split_name(Member& member) {
  const std::string_view name = member.name;
  const size_t base = name.rfind('/') + 1, dot = name.find('.', base);
  const std::string_view path = name.substr(name.starts_with("./") ? 2 : 0);
  const std::string_view top = path.substr(0, path.find('/'));
  const bool is_metadata = top == "__MACOSX" || (top.starts_with("__") && top.ends_with("__"));
  if (dot == npos || dot == base || is_metadata) return;
  std::string lowered(name.substr(base));
  for (char& letter : lowered) letter += letter >= 'A' && letter <= 'Z' ? 'a' - 'A' : 0;
  if (std::ranges::count(kClutter, lowered) > 0) return;
  member.key = name.substr(0, dot);
  member.field = lowered.substr(dot - base + 1);
}

// Reads the member whose headers start at `at` and whose data ends by `end`, and moves `at` past
// it. Throws Damage, with `at` on the header at fault.
Member next_member(Window& data, uint64_t& at, uint64_t end, uint64_t largest = kLargestRecord) {
  Member member;
  std::optional<uint64_t> pax_size;
  bool is_sparse = false;
  while (true) {
    if (at > end || end - at < kBlock) throw Damage("the file ends inside a tar header");
    const std::string_view header = data.text({at, at + kBlock});
    if (header.find_first_not_of('\0') == npos) {  // Ends an archive, but another may follow.
      at += kBlock;
      return {};
    }
    if (!is_header(header)) throw Damage("a tar header does not match its checksum");
    const char type = header[156];
    const bool is_extension = type == 'x' || type == 'L' || type == 'K';
    if (!is_extension && member.name.empty()) {
      const std::string_view prefix = until_zero(header.substr(345, 155));
      if (until_zero(header.substr(257, 6)) == "ustar" && !prefix.empty()) {
        member.name.append(prefix).append("/");
      }
      member.name.append(until_zero(header.substr(0, 100)));
    }
    if (!is_extension && member.link.empty()) member.link = until_zero(header.substr(157, 100));
    const bool has_data = type < '1' || type > '6';
    auto size = pax_size && !is_extension ? pax_size : parse_size(header.substr(124, 12));
    if (!has_data) size = 0;
    if (!size || *size > (is_extension ? kLongestExtension : largest) ||
        *size > end - at - kBlock) {
      throw Damage("member '" + member.name +
                   "' claims bytes that are not there: the file is cut short or the size is wrong");
    }
    member.data = {at + kBlock, at + kBlock + *size};
    if (type == 'L') member.name = until_zero(data.text(member.data));
    if (type == 'K') member.link = until_zero(data.text(member.data));
    if (type == 'x') {
      for_each_pax_record(data.text(member.data), [&](auto key, auto value) {
        if (key == "path") member.name = value;
        if (key == "linkpath") member.link = value;
        if (key == "size") pax_size = parse_number<uint64_t>(value, 10);
        is_sparse |= key.starts_with("GNU.sparse.");
      });
    }
    at = member.data.begin + padded(*size);
    if (is_extension) continue;
    const bool is_file = type == '0' || type == '\0' || type == '7';
    if (is_file) split_name(member);
    member.type = !is_file ? type : is_sparse ? 'S' : member.name.ends_with('/') ? '5' : '0';
    return member;
  }
}

template <class Visit>
void for_each_member(Window& data, Range sample, Visit visit) {
  for (uint64_t at = sample.begin; at < sample.end;) {
    const Member member = next_member(data, at, sample.end);
    if (!member.field.empty()) visit(member);
  }
}

// The place of `field` in "a;b;c", or npos.
size_t rank_in(std::string_view alternatives, std::string_view field) {
  for (size_t at = 0; at <= alternatives.size();) {
    const size_t end = std::min(alternatives.find(';', at), alternatives.size());
    if (alternatives.substr(at, end - at) == field) return at;
    at = end + 1;
  }
  return npos;
}

// Collects members into samples.
class Grouper {
 public:
  void add(const Member& member, uint64_t begin) {
    // A sample that began with damage has no key yet; it takes the members it still lacks.
    const bool adopts = damaged_ && key_.empty() && !looks_complete();
    if (!adopts && (member.key != key_ || fields_.contains(member.field))) close(begin);
    key_ = member.key;
    last_member_ = member.name;
    fields_.insert(member.field);
    ++members_;
    if (!damaged_) range_.end = member.data.end;
  }

  // The damaged member's name is lost, so it goes to the open sample if that looks incomplete.
  void add_damage(Range headers) {
    if (members_ == 0 || looks_complete()) close(headers.begin);
    ++members_;
    if (!damaged_) range_.end = headers.end;
    damaged_ = true;
  }

  TarIndex finish() {
    close(0);
    return std::move(index_);
  }

 private:
  bool looks_complete() const { return usual_ > 0 && members_ >= usual_; }

  void close(uint64_t next_begin) {
    if (members_ > 0) {
      index_.records.push_back(range_);
      index_.names.append(key_).push_back('\0');
    }
    if (members_ > 0 && !damaged_) {
      std::vector<Seen> seen;
      for (const std::string& field : fields_) seen.push_back({field, Kind::kBytes, 1});
      index_.survey.add(seen);
      usual_ = members_;
      // The same key with the same fields is another sample; with other fields, the same one.
      const auto [earlier, is_new] = first_fields_.try_emplace(key_, *fields_.begin());
      if (!is_new && !fields_.contains(earlier->second)) index_.scattered = last_member_;
    }
    range_ = {next_begin, next_begin};
    key_.clear();
    fields_.clear();
    members_ = 0;
    damaged_ = false;
  }

  TarIndex index_;
  std::unordered_map<std::string, std::string> first_fields_;
  size_t usual_ = 0;  // Members of the last sound sample.
  // The open sample:
  Range range_;
  std::string key_, last_member_;
  std::set<std::string> fields_;
  size_t members_ = 0;
  bool damaged_ = false;
};

// Gives `samples` each member and each piece of damage, and then has it finish.
template <class Samples>
TarIndex scan(Window& file, Samples samples) {
  for (uint64_t at = 0; at < file.size();) {
    const uint64_t begin = at;
    try {
      const Member member = next_member(file, at, file.size());
      if (!member.field.empty()) samples.add(member, begin);
    } catch (const Damage&) {
      // Up to the header at fault: reading that far meets the damage again, and allocates no more.
      at += kBlock;
      samples.add_damage({begin, std::min(at, file.size())});
      while (at + kBlock <= file.size() && !is_header(file.text({at, at + kBlock}))) at += kBlock;
      if (at + kBlock > file.size()) break;
    }
  }
  return samples.finish();
}

class Lister {
 public:
  void add(const Member& member, uint64_t) { put(member.name, member.data); }
  void add_damage(Range headers) { put("", {headers.begin, headers.begin}); }
  TarIndex finish() { return std::move(index_); }

 private:
  void put(std::string_view name, Range data) {
    index_.records.push_back(data);
    index_.names.append(name).push_back('\0');
  }

  TarIndex index_;
};

}  // namespace

bool starts_tar(Bytes bytes) {
  return bytes.size() >= kBlock && is_header(Window(bytes).text({0, kBlock}));
}

TarIndex scan_tar(Window& file) { return scan(file, Grouper()); }

TarIndex scan_tar_members(Window& file) { return scan(file, Lister()); }

TarListing list_tar(Window& file) {
  TarListing listing;
  bool has_ended = false;
  for (uint64_t at = 0; at < file.size();) {
    const Member member = next_member(file, at, file.size(), file.size());
    if ((has_ended = member.type == 0)) continue;
    listing.places.insert(listing.places.end(), {uint8_t(member.type), int64_t(member.data.begin),
                                                 int64_t(member.data.size())});
    listing.texts.append(member.name).append(1, '\0').append(member.link).append(1, '\0');
  }
  if (!has_ended) throw Damage("the file is cut short, as it lacks the end of a tar");
  return listing;
}

std::vector<std::string> list_members(Window& data, Range sample) {
  std::vector<std::string> names;
  for_each_member(data, sample, [&](const Member& member) { names.push_back(member.name); });
  return names;
}

void take_members(Window& data, Range sample, std::span<const Request> requests,
                  std::vector<Column>& columns) {
  std::vector<std::pair<size_t, Range>> best(requests.size(), {npos, {}});
  for_each_member(data, sample, [&](const Member& member) {
    for (size_t i = 0; i < requests.size(); ++i) {
      const size_t rank = rank_in(requests[i].key, member.field);
      if (rank < best[i].first) best[i] = {rank, member.data};
    }
  });
  for (size_t i = 0; i < requests.size(); ++i) {
    const auto [rank, range] = best[i];
    if (rank == npos) continue;
    Column& column = columns[i];
    column.counts.back() = 1;
    if (requests[i].kind == Kind::kBytes) {
      column.values.insert(column.values.end(), {int64_t(range.begin), int64_t(range.size())});
    } else if (const auto number = parse_number<int64_t>(data.text(range), 10)) {
      column.values.push_back(*number);
    } else {
      throw Damage("field '" + requests[i].key + "' is not a whole number");
    }
  }
}

}  // namespace feedline::records
