#include "records/polygons.h"

#include <cstdlib>
#include <string>

namespace feedline::records {
namespace {

constexpr double kPowersOfTen[] = {1e0, 1e1, 1e2,  1e3,  1e4,  1e5,  1e6,  1e7,
                                   1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15};
// So many digits fit a double, as do their powers of ten, so one division rounds correctly.
constexpr size_t kExactDigits = 15;
constexpr size_t kMostExponentDigits = 4;

class Parser {
 public:
  explicit Parser(std::string_view text) : at_(text.data()), end_(at_ + text.size()) {}

  // Calls `item` for each entry of a list, until that fails.
  template <class Item>
  bool list(Item item) {
    if (!token('[')) return false;
    if (token(']')) return true;
    do {
      if (!item()) return false;
    } while (token(','));
    return token(']');
  }

  bool number(double& value) {
    const bool negative = token('-');
    uint64_t mantissa = 0, exponent = 0;  // They wrap around only where they are not used.
    const std::string_view whole = digits(mantissa);
    const std::string_view fraction = take('.') ? digits(mantissa) : "";
    if (whole.empty()) return false;
    bool shrinks = false;
    if (take('e') || take('E')) {
      shrinks = !take('+') && take('-');
      const size_t count = digits(exponent).size();
      if (count == 0 || count > kMostExponentDigits) return false;
    }
    if (exponent == 0 && whole.size() + fraction.size() <= kExactDigits) {
      value = double(mantissa) / kPowersOfTen[fraction.size()];
    } else {
      // Without the point, which strtod would want in the locale's spelling.
      const int64_t power = (shrinks ? -1 : 1) * int64_t(exponent) - int64_t(fraction.size());
      spelled_.assign(whole).append(fraction).append("e").append(std::to_string(power));
      value = std::strtod(spelled_.c_str(), nullptr);
    }
    if (negative) value = -value;
    return true;
  }

  bool at_end() {
    skip_space();
    return at_ == end_;
  }

 private:
  bool take(char wanted) { return at_ != end_ && *at_ == wanted && ++at_; }

  bool token(char wanted) {
    skip_space();
    return take(wanted);
  }

  void skip_space() {
    while (at_ != end_ && (*at_ == ' ' || *at_ == '\n' || *at_ == '\r' || *at_ == '\t')) ++at_;
  }

  std::string_view digits(uint64_t& value) {
    const char* start = at_;
    while (at_ != end_ && *at_ >= '0' && *at_ <= '9') value = 10 * value + (*at_++ - '0');
    return {start, size_t(at_ - start)};
  }

  const char *at_, *end_;
  std::string spelled_;
};

}  // namespace

void Polygons::add(std::string_view text) {
  const size_t first_polygon = lengths.size(), first_number = numbers.size();
  Parser parser(text);
  const auto number = [&] {
    ++lengths.back();
    return parser.number(numbers.emplace_back());
  };
  const auto polygon = [&] {
    lengths.push_back(0);
    return parser.list(number);
  };
  if (parser.list(polygon) && parser.at_end()) {
    counts.push_back(int64_t(lengths.size() - first_polygon));
  } else {
    counts.push_back(-1);
    lengths.resize(first_polygon);
    numbers.resize(first_number);
  }
}

}  // namespace feedline::records
