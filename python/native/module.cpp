#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "rabbet/cache.h"
#include "rabbet/compile.h"
#include "rabbet/error.h"

namespace rabbet::python {
namespace {

void bind_errors(nb::module_& module) {
  const nb::exception<Error> error(module, "Error", PyExc_RuntimeError);
  // Eager raises IndexError from some operations and RuntimeError from others, so this is both.
  const nb::exception<IndexError> index_error(module, "OutOfRangeError",
                                              nb::make_tuple(error, nb::handle(PyExc_IndexError)));
  const nb::exception<InternalError> internal_error(module, "InternalError", PyExc_RuntimeError);
}

// A field that is added to Options must be added here, or this does not compile. A saved graph and
// the key of a cached trace would otherwise leave it out.
auto fields_of(Options& options) {
  auto& [tune, choices, target, sibling_limit, strict, device_index, allow_tf32, library_folders,
         own_allocation_bytes, chunked_columns] = options;
  return std::tie(tune, choices, target, sibling_limit, strict, device_index, allow_tf32,
                  library_folders, own_allocation_bytes, chunked_columns);
}

template <class... Fields>
std::tuple<Fields...> values_of(const std::tuple<Fields&...>& fields) {
  return fields;
}

using OptionValues = decltype(values_of(fields_of(std::declval<Options&>())));

void bind_options(nb::module_& module) {
  nb::enum_<Tune>(module, "Tune")
      .value("off", Tune::off)
      .value("fast", Tune::fast)
      .value("full", Tune::full);
  nb::enum_<Choices>(module, "Choices")
      .value("all", Choices::all)
      .value("templates", Choices::templates)
      .value("library", Choices::library);
  nb::class_<Options>(module, "Options")
      .def(nb::init<>())
      .def(nb::init<const Options&>())
      .def("set", &Options::set)
      .def_prop_rw(
          "values", [](Options& options) { return values_of(fields_of(options)); },
          [](Options& options, const OptionValues& values) { fields_of(options) = values; })
      .def_rw("target", &Options::target)
      .def_rw("strict", &Options::strict)
      .def_prop_ro("prefers_library",
                   [](const Options& options) { return options.choices == Choices::library; })
      .def_prop_ro("prefers_templates",
                   [](const Options& options) { return options.choices == Choices::templates; })
      .def_prop_ro("measures", [](const Options& options) { return options.tune != Tune::off; })
      .def_rw("device_index", &Options::device_index)
      .def_rw("own_allocation_bytes", &Options::own_allocation_bytes)
      .def_rw("chunked_columns", &Options::chunked_columns)
      .def_rw("allow_tf32", &Options::allow_tf32)
      .def_rw("library_folders", &Options::library_folders);
}

// One for each host call, in the order in which they run.
void set_host_times(Report& report, const std::vector<std::optional<double>>& microseconds) {
  auto next = microseconds.begin();
  for (StepReport& step : report.steps) {
    if (!step.region && next != microseconds.end()) {
      step.microseconds = *next++;
    }
  }
}

void bind_report(nb::module_& module) {
  nb::class_<Report>(module, "Report")
      .def(nb::init<>())
      .def("append", [](Report& report, const Report& later) { report += later; })
      .def_rw("varying_inputs", &Report::varying_inputs)
      .def("set_host_times", set_host_times)
      .def("to_json", &Report::to_json)
      .def("to_text", &Report::to_text)
      .def("to_html", &Report::to_html);
}

void bind_cache(nb::module_& module) {
  module.def("cache_summary", [] {
    const cache::Summary summary = cache::show();
    return std::tuple(summary.folder, summary.kernels, summary.kernel_bytes, summary.tunings);
  });
  module.def("export_tunings", &cache::export_tunings);
  module.def("import_tunings", &cache::import_tunings);
  module.def("pack_used_cache", [] {
    const std::string pack = cache::pack_used();
    return nb::bytes(pack.data(), pack.size());
  });
  module.def("unpack_cache", [](const nb::bytes& pack) {
    cache::unpack({pack.c_str(), pack.size()});
  });
  module.def("clear_cache", &cache::clear);
}

}  // namespace
}  // namespace rabbet::python

NB_MODULE(_native, module) {
  // Dynamo's caches keep compiled graphs until the process ends.
  nanobind::set_leak_warnings(false);
  rabbet::python::bind_errors(module);
  rabbet::python::bind_options(module);
  rabbet::python::bind_report(module);
  rabbet::python::bind_cache(module);
  rabbet::python::bind_graph(module);
  rabbet::python::bind_host_choices(module);
  rabbet::python::bind_overlap(module);
  rabbet::python::bind_pace(module);
  rabbet::python::bind_package(module);
  rabbet::python::bind_runner(module);
}
