#include "pace.h"

#include <optional>
#include <utility>

#include "bindings.h"
#include "rabbet/background.h"
#include "rabbet/compile.h"

namespace rabbet::python {
namespace {

thread_local Pace thread_pace = Pace::usual;

// The patient pace keeps the background out, whose timings on a GPU would not be stored.
nb::object call_at(Pace pace, const nb::callable& function, const nb::args& arguments) {
  const PaceScope scope(pace);
  std::optional<background::Pause> pause;
  if (pace == Pace::patient) {
    pause.emplace();
  }
  return function(*arguments);
}

}  // namespace

Pace present_pace() {
  return thread_pace;
}

PaceScope::PaceScope(Pace pace) : outer_(std::exchange(thread_pace, pace)) {}

PaceScope::~PaceScope() {
  thread_pace = outer_;
}

void bind_pace(nb::module_& module) {
  nb::enum_<Wait>(module, "Wait")
      .value("for_tuning", Wait::for_tuning)
      .value("for_kernels", Wait::for_kernels)
      .value("never", Wait::never);
  nb::enum_<Pace>(module, "Pace")
      .value("usual", Pace::usual)
      .value("hurried", Pace::hurried)
      .value("patient", Pace::patient);
  module.def("present_pace", &present_pace);
  module.def("call_at", &call_at);
  module.def("stop_background", &background::stop, nb::call_guard<nb::gil_scoped_release>());
  module.def("note_call", &background::note_call);
  module.def("plans_replaced", &background::plans_replaced);
}

}  // namespace rabbet::python
