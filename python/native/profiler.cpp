#include "profiler.h"

#include <nanobind/stl/string.h>

namespace rabbet::python {

Profiler::Profiler()
    : is_on_(nb::module_::import_("torch.autograd").attr("_profiler_enabled")),
      make_event_(nb::module_::import_("torch._C._profiler").attr("_RecordFunctionFast")) {}

bool Profiler::is_on() const {
  return nb::cast<bool>(is_on_());
}

std::shared_ptr<void> Profiler::record(const std::string& kernel) const {
  const nb::gil_scoped_acquire gil;
  nb::object event = make_event_("rabbet::" + kernel);
  event.attr("__enter__")();
  return {event.release().ptr(), [](PyObject* owned) {
            const nb::gil_scoped_acquire gil;
            const nb::object ended = nb::steal(owned);
            try {
              ended.attr("__exit__")(nb::none(), nb::none(), nb::none());
            } catch (nb::python_error& error) {
              error.discard_as_unraisable(ended);
            }
          }};
}

}  // namespace rabbet::python
