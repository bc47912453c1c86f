// The one thread on which a process works off what its callers have not waited for.
#pragma once

#include <functional>
#include <memory>

#include "rabbet/background.h"

namespace rabbet::driver {

// In order of urgency. Kernels are made at once, and tuning waits for a gap between calls.
enum class Need { nothing, tuning, kernels };

// The plans that one graph still needs.
class Backlog {
 public:
  virtual ~Backlog() = default;

  virtual Need need() = 0;
  // Does one piece of that work. It throws only tune::NoGap, and what `poll` throws, which is no
  // std::exception. The piece is then still to be done.
  virtual void work(Need need, const std::function<void()>& poll) = 0;
};

// The thread works on the backlog until that needs nothing or has no other owner. The caller must
// hold no lock that the backlog's functions take.
void work_in_background(const std::shared_ptr<Backlog>& backlog, Need need);

void count_replaced_plan();

}  // namespace rabbet::driver
