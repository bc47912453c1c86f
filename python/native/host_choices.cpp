// Binds `rank_choices`. The tuner runs without the GIL, so what it holds of Python's are handles,
// which this file keeps alive.
#include "rabbet/host_choices.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "device.h"
#include "rabbet/error.h"

namespace rabbet::python {
namespace {

// A choice, its microseconds and why it was rejected.
using Timings = std::vector<std::tuple<std::string, std::optional<double>, std::string>>;

// An Exception rejects the choice. Others, such as KeyboardInterrupt, stop the tuning.
std::string call_choice(nb::handle function) {
  const nb::gil_scoped_acquire gil;
  try {
    return nb::cast<std::string>(function());
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_Exception)) {
      throw;
    }
    throw Error(nb::cast<std::string>(nb::str(error.value())));
  }
}

// `listed` has a name, a check and a run for each choice.
std::vector<HostChoice> host_choices(nb::handle listed) {
  std::vector<HostChoice> choices;
  for (const nb::handle entry : listed) {
    const auto [name, check, run] =
        nb::cast<std::tuple<std::string, nb::handle, nb::handle>>(entry);
    choices.push_back(
        {name, [check = check] { return call_choice(check); }, [run = run] { call_choice(run); }});
  }
  return choices;
}

void write_to(nb::handle terminal, const std::string& text) {
  const nb::gil_scoped_acquire gil;
  try {
    terminal(text);
  } catch (nb::python_error& error) {
    error.discard_as_unraisable(terminal);
  }
}

Timings rank(const std::string& name, const std::string& key, const std::string& identity,
             nb::handle prepare, bool warn, bool may_measure, nb::handle terminal,
             const Options& options, nb::handle python_device) {
  nb::object listed;
  HostOperation operation{name, key, identity, nullptr, warn};
  operation.may_measure = may_measure;
  operation.prepare = [&] {
    const nb::gil_scoped_acquire gil;
    listed = prepare();
    return host_choices(listed);
  };
  if (!terminal.is_none()) {
    operation.terminal = [terminal](const std::string& text) { write_to(terminal, text); };
  }
  const Device device(python_device);
  const Host host = device.host();

  const nb::gil_scoped_release unlocked;
  Timings timings;
  for (const cache::Timing& timing : rank_choices(operation, options, host)) {
    timings.emplace_back(timing.choice, timing.microseconds, timing.rejected);
  }
  return timings;
}

}  // namespace

void bind_host_choices(nb::module_& module) {
  module.def("rank_choices", &rank, nb::kw_only(), nb::arg("name"), nb::arg("key"),
             nb::arg("identity"), nb::arg("prepare"), nb::arg("warn"), nb::arg("may_measure"),
             nb::arg("terminal").none(), nb::arg("options"), nb::arg("device"));
}

}  // namespace rabbet::python
