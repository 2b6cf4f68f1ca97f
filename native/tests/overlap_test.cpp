// Slow requests are made by many threads, each exactly once.
#include "records/overlap.h"

#include <algorithm>
#include <chrono>
#include <stdexcept>
#include <thread>
#include <vector>

#include "tests/check.h"

using namespace feedline;
using namespace std::chrono_literals;

namespace {

constexpr size_t kCount = 400, kOdd = 300;

// Gives how many threads took part. `at_odd` is called for one of the requests.
int make_slowly(Requests& requests, std::vector<int>& made, const std::function<void()>& at_odd) {
  std::atomic<int> requesters = 0;
  make_requests(requests, [&]() -> Requester {
    ++requesters;
    return [&](size_t request) {
      std::this_thread::sleep_for(3ms);
      ++made[request];
      if (request == kOdd) at_odd();
      return 0;
    };
  });
  return requesters;
}

}  // namespace

int main() {
  std::vector<int> made(kCount);
  Requests all(kCount);
  CHECK(make_slowly(all, made, [] {}) > 1);
  CHECK(all.end() == kCount && std::ranges::count(made, 1) == kCount);

  Requests some(kCount);
  make_slowly(some, made, [&] { some.stop_at(kOdd); });
  CHECK(some.end() == kOdd && std::count(made.begin(), made.begin() + kOdd, 2) == kOdd);

  Requests failing(kCount);
  bool thrown = false;
  try {
    make_slowly(failing, made, [] { throw std::out_of_range("odd"); });
  } catch (const std::out_of_range&) {
    thrown = true;
  }
  CHECK(thrown);
}
