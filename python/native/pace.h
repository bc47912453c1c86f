// Whether the calls on a thread may wait for tuning.
#pragma once

namespace rabbet::python {

enum class Pace {
  usual,
  hurried,  // within a call of a graph that is not its first, where nothing may be measured
  patient,  // every call waits for tuned plans
};

Pace present_pace();

// Sets this thread's pace while it lives.
class PaceScope {
 public:
  explicit PaceScope(Pace pace);
  PaceScope(const PaceScope&) = delete;
  PaceScope& operator=(const PaceScope&) = delete;
  ~PaceScope();

 private:
  Pace outer_;
};

}  // namespace rabbet::python
