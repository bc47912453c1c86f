#include "support/parallel.h"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <future>
#include <vector>

namespace rabbet {
namespace {

constexpr std::chrono::milliseconds poll_interval{50};

}  // namespace

std::size_t usable_cores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof(cores), &cores) == 0 ? CPU_COUNT(&cores) : 1;
}

void run_in_parallel(std::size_t count, const std::function<void(std::size_t)>& job,
                     const std::function<void()>& poll) {
  std::atomic<std::size_t> next = 0;
  const auto work = [&] {
    try {
      for (std::size_t index = next++; index < count; index = next++) {
        job(index);
      }
    } catch (...) {
      next = count;
      throw;
    }
  };

  // Destroying these waits for them.
  std::vector<std::future<void>> workers(std::min(count, usable_cores()));
  try {
    for (std::future<void>& worker : workers) {
      worker = std::async(std::launch::async, work);
    }
    for (std::future<void>& worker : workers) {
      while (worker.wait_for(poll_interval) != std::future_status::ready) {
        if (poll) {
          poll();
        }
      }
      worker.get();
    }
  } catch (...) {
    next = count;
    throw;
  }
}

}  // namespace rabbet
