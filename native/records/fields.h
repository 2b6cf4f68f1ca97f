// What the record formats share: the index of a file, and named values taken from its records.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "records/window.h"

namespace feedline::records {

// Protobuf's own limit, and more than any image needs.
inline constexpr uint64_t kLargestRecord = INT32_MAX;

// Numbered as the members of tf.train.Feature are.
enum class Kind { kNone, kBytes, kFloat, kInt };

// One record's values under one key.
struct Seen {
  std::string key;
  Kind kind = Kind::kNone;
  int64_t count = 0;
  int64_t first = 0;  // Of integers only.
};

// Which keys a run of records has, and how many values they hold.
class Survey {
 public:
  struct Key {
    Kind kind;
    int64_t records, fewest, most;  // Among the records that have the key.
    int64_t first;
    bool varies;  // Whether some record starts with another integer than `first`.
  };

  // Whether adding the record would do more than raise counters.
  bool is_news(const std::vector<Seen>& record) const;
  void add(const std::vector<Seen>& record);

  int64_t records = 0;
  std::map<std::string, Key> keys;
};

struct Index {
  std::vector<Range> records;  // Damaged ones too, so that reading them says what is wrong.
  Survey survey;
};

struct Request {
  std::string key;
  Kind kind;
};

// One key's values for all rows, end to end: integers, the bits of floats, or for bytes their
// start and length. A row that lacks the key, or is bad, counts 0.
struct Column {
  std::vector<int64_t> counts, values;
};

class Table {
 public:
  explicit Table(size_t width) : columns(width), kept_(width) {}

  // `fill` appends values and sets the last counts, or throws Damage, which takes the values back.
  void add_row(const std::function<void(std::vector<Column>&)>& fill);

  std::vector<Column> columns;  // One for each request.
  std::map<int64_t, std::string> errors;

 private:
  int64_t rows_ = 0;
  std::vector<size_t> kept_;
};

// A row for each record.
Table tabulate(std::span<const Range> records, size_t columns,
               const std::function<void(Range, std::vector<Column>&)>& fill);

}  // namespace feedline::records
