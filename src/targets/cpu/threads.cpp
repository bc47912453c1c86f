#include "targets/cpu/threads.h"

#include <omp.h>

#include <atomic>

namespace rabbet::cpu {

int thread_count(int requested) {
  return requested > 0 ? requested : omp_get_max_threads();
}

void run_tasks(std::int64_t tasks, int threads,
               const std::function<void(std::int64_t task, int thread)>& job) {
  if (threads == 1 || tasks == 1) {
    for (std::int64_t task = 0; task < tasks; ++task) {
      job(task, 0);
    }
    return;
  }
  std::atomic<std::int64_t> next = 0;
#pragma omp parallel num_threads(threads)
  {
    const int thread = omp_get_thread_num();
    for (std::int64_t task = next++; task < tasks; task = next++) {
      job(task, thread);
    }
  }
}

DefaultThreads::DefaultThreads(int threads) : before_(omp_get_max_threads()) {
  omp_set_num_threads(threads);
}

DefaultThreads::~DefaultThreads() {
  omp_set_num_threads(before_);
}

}  // namespace rabbet::cpu
