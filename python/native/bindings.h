// The parts of the module `rabbet._native`.
#pragma once

#include <nanobind/nanobind.h>

namespace rabbet::python {

namespace nb = nanobind;

void bind_graph(nb::module_& module);
void bind_host_choices(nb::module_& module);
void bind_overlap(nb::module_& module);
void bind_pace(nb::module_& module);
void bind_package(nb::module_& module);
void bind_runner(nb::module_& module);

}  // namespace rabbet::python
