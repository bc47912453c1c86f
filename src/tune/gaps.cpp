#include "tune/gaps.h"

#include <thread>

#include "runtime/activity.h"

namespace rabbet::tune {
namespace {

constexpr std::chrono::seconds longest_wait{1};
constexpr int most_tries = 8;

}  // namespace

bool Gaps::is_in_gap() const {
  return gap_ && gap_ == runtime::idle_mark();
}

void Gaps::wait() {
  const auto deadline = std::chrono::steady_clock::now() + longest_wait;
  while (!is_in_gap()) {
    if (std::chrono::steady_clock::now() > deadline) {
      throw NoGap();
    }
    gap_ = runtime::idle_mark();
    std::this_thread::sleep_for(shortest_gap);
    poll_();
  }
}

void Gaps::run_alone(const std::function<void()>& work) {
  for (int tries = 0; tries < most_tries; ++tries) {
    wait();
    work();
    if (is_in_gap()) {
      return;
    }
  }
  throw NoGap();
}

}  // namespace rabbet::tune
