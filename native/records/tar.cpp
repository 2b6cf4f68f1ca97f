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

// The "path" among a pax header's records, each of which reads "LENGTH KEY=VALUE\n".
std::string_view pax_path(std::string_view records) {
  while (!records.empty()) {
    const size_t space = records.find(' ');
    const size_t length = parse_number<size_t>(records.substr(0, space), 10).value_or(0);
    if (space == npos || length < space + 2 || length > records.size()) {
      throw Damage("an extended tar header is damaged");
    }
    const std::string_view record = records.substr(space + 1, length - space - 2);
    if (record.starts_with("path=")) return record.substr(5);
    records.remove_prefix(length);
  }
  return {};
}

struct Member {
  std::string name, key, field;  // No field: not part of any sample.
  Range data;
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
Member next_member(Window& data, uint64_t& at, uint64_t end) {
  Member member;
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
    const bool has_data = type < '1' || type > '6';
    const auto size = has_data ? parse_number<uint64_t>(header.substr(124, 12), 8) : 0;
    if (!size || *size > (is_extension ? kLongestExtension : kLargestRecord) ||
        *size > end - at - kBlock) {
      throw Damage("member '" + member.name +
                   "' claims bytes that are not there: the file is cut short or the size is wrong");
    }
    member.data = {at + kBlock, at + kBlock + *size};
    if (type == 'L') member.name = until_zero(data.text(member.data));
    if (type == 'x') member.name = until_zero(pax_path(data.text(member.data)));
    at = member.data.begin + padded(*size);
    if (is_extension) continue;
    if (type == '0' || type == '\0' || type == '7') split_name(member);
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
