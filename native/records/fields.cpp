#include "records/fields.h"

namespace feedline::records {
namespace {

// Keeps the survey small where every record brings keys of its own.
constexpr size_t kMostKeys = 2000;

}  // namespace

bool Survey::is_news(const std::vector<Seen>& record) const {
  return std::ranges::any_of(record, [&](const Seen& seen) {
    const auto found = keys.find(seen.key);
    if (found == keys.end()) return keys.size() < kMostKeys;
    const Key& key = found->second;
    return seen.count < key.fewest || seen.count > key.most ||
           (seen.first != key.first && !key.varies);
  });
}

void Survey::add(const std::vector<Seen>& record) {
  ++records;
  for (const Seen& seen : record) {
    auto found = keys.find(seen.key);
    if (found == keys.end()) {
      if (keys.size() == kMostKeys) continue;
      const Key fresh{seen.kind, 0, seen.count, seen.count, seen.first, false};
      found = keys.emplace(seen.key, fresh).first;
    }
    Key& key = found->second;
    if (key.most == 0 && seen.kind != Kind::kNone) key.kind = seen.kind;
    ++key.records;
    key.fewest = std::min(key.fewest, seen.count);
    key.most = std::max(key.most, seen.count);
    key.varies |= seen.first != key.first;
  }
}

void Table::add_row(const std::function<void(std::vector<Column>&)>& fill) {
  for (size_t i = 0; i < columns.size(); ++i) {
    kept_[i] = columns[i].values.size();
    columns[i].counts.push_back(0);
  }
  try {
    fill(columns);
  } catch (const Damage& damage) {
    errors[rows_] = damage.what();
    for (size_t i = 0; i < columns.size(); ++i) {
      columns[i].values.resize(kept_[i]);
      columns[i].counts.back() = 0;
    }
  }
  ++rows_;
}

Table tabulate(std::span<const Range> records, size_t columns,
               const std::function<void(Range, std::vector<Column>&)>& fill) {
  Table table(columns);
  for (const Range record : records) table.add_row([&](auto& own) { fill(record, own); });
  return table;
}

}  // namespace feedline::records
