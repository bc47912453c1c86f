// Exporting and running packages. A tensor passes as its dtype, shape and address.
#include "rabbet/package.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <bit>

#include "bindings.h"
#include "device.h"
#include "rabbet/export.h"
#include "size_caster.h"

namespace rabbet::python {
namespace {

using Range = std::pair<std::int64_t, std::int64_t>;
using Extents = std::vector<std::int64_t>;
using Lent = std::map<std::string, std::tuple<DType, Extents, std::uintptr_t>>;

Tensors tensors_of(const Lent& lent, bool on_gpu) {
  Tensors tensors;
  for (const auto& [name, parts] : lent) {
    const auto& [dtype, shape, address] = parts;
    tensors[name] = borrow(dtype, shape, std::bit_cast<const void*>(address), on_gpu);
  }
  return tensors;
}

// Where the target is not the tensors' device, it finds its own memory.
Host host_on(const Device& device, bool is_lent) {
  const Host host = device.host();
  return is_lent ? host : Host{.poll = host.poll, .warn = host.warn};
}

// The host's functions refer to the device.
struct ExporterOnDevice {
  ExporterOnDevice(PackageInterface interface, const Options& options, nb::handle lender,
                   bool is_lent)
      : device(lender), exporter(std::move(interface), options, host_on(device, is_lent)) {}

  Device device;
  Exporter exporter;
};

void bind_exporter(nb::module_& module) {
  using Inputs = std::vector<std::tuple<std::string, DType, Shape>>;
  nb::class_<ExporterOnDevice>(module, "Exporter")
      .def("__init__",
           [](ExporterOnDevice* self, const std::vector<Range>& sizes, const Inputs& inputs,
              const std::vector<std::string>& outputs, const Options& options, nb::handle device,
              bool is_lent) {
             PackageInterface interface { .output_names = outputs };
             for (const auto& [least, most] : sizes) {
               interface.sizes.push_back({least, most});
             }
             for (const auto& [name, dtype, shape] : inputs) {
               interface.inputs.push_back({name, dtype, shape});
             }
             new (self) ExporterOnDevice(std::move(interface), options, device, is_lent);
           })
      .def("missing_sizes",
           [](const ExporterOnDevice& self) { return self.exporter.missing_sizes(); })
      .def("add",
           [](ExporterOnDevice& self, const Graph& graph, const std::vector<std::string>& inputs,
              const std::vector<Size>& variables, const std::vector<Size>& conditions) {
             const nb::gil_scoped_release released;
             self.exporter.add({graph, inputs, variables, conditions});
           })
      .def("write", [](ExporterOnDevice& self, const std::filesystem::path& path,
                       const Lent& weights, const std::map<std::string, std::string>& metadata) {
        const Device::Scope scope(self.device);
        const nb::gil_scoped_release released;
        self.exporter.write(path, tensors_of(weights, false), metadata);
      });
}

auto described_inputs(const Package& package) {
  std::vector<std::tuple<std::string, DType, std::vector<Range>>> inputs;
  for (const PackageInput& input : package.inputs()) {
    std::vector<Range> shape;
    for (const auto& [least, most] : input.shape) {
      shape.emplace_back(least, most);
    }
    inputs.emplace_back(input.name, input.dtype, std::move(shape));
  }
  return inputs;
}

auto outputs_for(const Package& package, const Lent& inputs) {
  std::map<std::string, std::pair<DType, Extents>> outputs;
  for (const auto& [name, tensor] : package.outputs_for(tensors_of(inputs, false))) {
    outputs[name] = {tensor.dtype, tensor.shape};
  }
  return outputs;
}

void run_into(const Package& package, const Lent& inputs, const Lent& outputs,
              const Device& device) {
  const Device::Scope scope(device);
  const Host host = device.host();
  const bool on_gpu = device.index() != ExpectedTensor::on_cpu;
  const nb::gil_scoped_release released;
  package.run_into(tensors_of(inputs, on_gpu), tensors_of(outputs, on_gpu), host);
}

}  // namespace

void bind_package(nb::module_& module) {
  bind_exporter(module);
  nb::class_<Device>(module, "LentDevice").def(nb::init<nb::handle>());
  nb::class_<Package>(module, "Package")
      .def("__init__",
           [](Package* self, const std::filesystem::path& path, int device_index,
              const std::vector<std::string>& library_folders) {
             const nb::gil_scoped_release released;
             new (self) Package(load(path, {device_index, library_folders}));
           })
      .def_prop_ro("target", &Package::target)
      .def_prop_ro("inputs", described_inputs)
      .def_prop_ro("output_names", &Package::output_names)
      .def_prop_ro("metadata", &Package::metadata)
      .def("outputs_for", outputs_for)
      .def("run_into", run_into);
}

}  // namespace rabbet::python
