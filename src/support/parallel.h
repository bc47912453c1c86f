// Runs independent jobs on all cores.
#pragma once

#include <cstddef>
#include <functional>

namespace rabbet {

// Those that this process may run on, which in a container can be far fewer than the machine has.
std::size_t usable_cores();

// Calls job(0) ... job(count - 1) on other threads, and `poll` now and then on this one. If either
// throws, no further job starts, and the exception comes out here once the running ones have ended.
void run_in_parallel(std::size_t count, const std::function<void(std::size_t)>& job,
                     const std::function<void()>& poll);

}  // namespace rabbet
