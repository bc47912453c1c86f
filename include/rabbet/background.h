// Controls the thread on which a process improves the plans that `Function::plan` did not wait for.
//
// That thread calls nothing of the host's. It has a low priority, its own stream and its own
// memory, times choices only between calls, and stops for a fork and at exit.
#pragma once

#include <cstdint>

namespace rabbet::background {

// While one lives, the thread drops its work at the next opportunity and starts no more. It must be
// destroyed on the thread that made it.
class Pause {
 public:
  Pause();
  Pause(const Pause&) = delete;
  Pause& operator=(const Pause&) = delete;
  ~Pause();
};

// Ends the thread for good, and waits for that. It also happens at exit.
void stop();

// Says that the host is using the device without `Executable::run`, as when it replays a CUDA
// graph.
void note_call();

// How often a stand-in has given way to a tuned plan in this process.
std::uint64_t plans_replaced();

}  // namespace rabbet::background
