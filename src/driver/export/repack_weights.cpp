#include "driver/export/repack_weights.h"

#include <algorithm>
#include <cstring>
#include <memory>
#include <optional>

#include "ir/builder.h"
#include "ir/inference.h"
#include "ir/layout.h"

namespace rabbet::driver {
namespace {

using Users = std::vector<std::vector<ir::NodeId>>;

// The axis of the matrix `weight` that is K, if its only reader is a product that takes all of it
// as a right operand. For several readers the planner would store the view.
std::optional<int> k_axis_of(const ir::Graph& graph, const Users& users, ir::ValueId weight) {
  const ir::Layout whole = ir::contiguous_layout(graph.shape(weight));
  std::vector<int> axes;
  for (std::vector pending{std::pair(weight, whole)}; !pending.empty();) {
    const auto [value, layout] = pending.back();
    pending.pop_back();
    for (const ir::NodeId user : users[value]) {
      const ir::Node& node = graph.node(user);
      if (const auto* view = node.as<ir::View>()) {
        const bool keeps_all =
            node.as_view<ir::Slice>() == nullptr && node.as_view<ir::AsStrided>() == nullptr;
        const std::optional<ir::Layout> viewed =
            keeps_all ? ir::apply_view(layout, *view) : std::nullopt;
        if (!viewed) {
          return std::nullopt;
        }
        pending.emplace_back(node.results.front(), *viewed);
        continue;
      }
      if (node.as<ir::Contract>() == nullptr || node.operands.front() == value) {
        return std::nullopt;
      }
      const int axis = layout.strides[1] == 1 ? 1 : 0;
      if (layout.shape[1] != whole.shape[axis] || layout.shape[2] != whole.shape[1 - axis]) {
        return std::nullopt;
      }
      axes.push_back(axis);
    }
  }
  return axes.size() == 1 ? std::optional(axes.front()) : std::nullopt;
}

std::optional<Panels> panels_for(const std::string& name, const ir::HostTensor& tensor, int k_axis,
                                 const target::Target& target) {
  const DType dtype = tensor.type.dtype;
  const Panels panels{name,
                      dtype,
                      tensor.type.shape[k_axis].value(),
                      tensor.type.shape[1 - k_axis].value(),
                      target.weight_panel_width(dtype),
                      tensor.strides[k_axis].value(),
                      tensor.strides[1 - k_axis].value()};
  const bool is_whole =
      panels.width > 0 && panels.columns > panels.width && panels.columns % panels.width == 0;
  return is_whole && panels.k > 1 ? std::optional(panels) : std::nullopt;
}

bool is_fixed_matrix(const ir::HostTensor& tensor) {
  const auto is_fixed = [](const Size& size) { return !size.varies(); };
  return tensor.type.shape.size() == 2 && std::ranges::all_of(tensor.type.shape, is_fixed) &&
         std::ranges::all_of(tensor.strides, is_fixed);
}

// Adds an input of panels, and returns the weight as a view of it.
ir::ValueId read_panels(ir::Builder& build, ir::Input input, const Panels& panels, int k_axis) {
  const Shape shape{panels.columns / panels.width, panels.k, panels.width};
  input.tensor = {{panels.dtype, shape}, contiguous_strides(shape)};
  const ir::ValueId stored = build.node(std::move(input), {});
  return k_axis == 0 ? build.reshape(build.permute(stored, {1, 0, 2}), {panels.k, panels.columns})
                     : build.reshape(build.permute(stored, {0, 2, 1}), {panels.columns, panels.k});
}

}  // namespace

RepackedGraph repack_weights(const ExportedGraph& exported, const PackageInterface& interface,
                             const target::Target& target, std::map<std::string, Panels>& panels) {
  const ir::Graph& graph = exported.graph.ir();
  const Users users = ir::users_of_values(graph);
  RepackedGraph result{{}, exported.inputs};
  result.graph.size_variables = graph.size_variables;
  result.graph.origins = graph.origins;

  const auto repacked = [&](const ir::Node& node) -> std::optional<ir::ValueId> {
    const auto* input = node.as<ir::Input>();
    if (input == nullptr || !is_fixed_matrix(input->tensor)) {
      return std::nullopt;
    }
    std::string& name = result.inputs[result.graph.inputs().size()];
    if (std::ranges::find(interface.inputs, name, &ExportedInput::name) != interface.inputs.end()) {
      return std::nullopt;
    }
    const std::optional<int> k_axis = k_axis_of(graph, users, node.results.front());
    const std::optional<Panels> own =
        k_axis ? panels_for(name, input->tensor, *k_axis, target) : std::nullopt;
    // An earlier graph may have read the weight the other way round.
    if (!own || panels.try_emplace(name + "/panels", *own).first->second != *own) {
      return std::nullopt;
    }
    name += "/panels";
    ir::Builder build(result.graph, node.origin);
    return read_panels(build, *input, *own, *k_axis);
  };

  std::vector<ir::ValueId> copies;
  for (ir::Node node : graph.nodes()) {
    if (const std::optional<ir::ValueId> weight = repacked(node)) {
      copies.push_back(*weight);
      continue;
    }
    for (ir::ValueId& operand : node.operands) {
      operand = copies[operand];
    }
    const ir::Node& copy =
        result.graph.node(result.graph.add(node.operation, node.operands, node.origin));
    copies.insert(copies.end(), copy.results.begin(), copy.results.end());
  }
  for (const ir::ValueId output : graph.outputs) {
    result.graph.outputs.push_back(copies[output]);
  }
  return result;
}

std::int64_t bytes_read(const Panels& panels) {
  return (1 + (panels.k - 1) * panels.k_stride + (panels.columns - 1) * panels.column_stride) *
         byte_size(panels.dtype);
}

Tensor pack(const Panels& panels, const Tensor& weight) {
  const std::int64_t bytes = byte_size(panels.dtype);
  const auto memory = std::make_shared<std::vector<std::byte>>(panels.k * panels.columns * bytes);
  const auto* from = static_cast<const std::byte*>(weight.data.get());
  std::byte* to = memory->data();
  for (std::int64_t first = 0; first < panels.columns; first += panels.width) {
    for (std::int64_t k = 0; k < panels.k; ++k) {
      for (std::int64_t column = first; column < first + panels.width; ++column, to += bytes) {
        std::memcpy(to, from + (k * panels.k_stride + column * panels.column_stride) * bytes,
                    bytes);
      }
    }
  }
  return {panels.dtype,
          {panels.columns / panels.width, panels.k, panels.width},
          {memory, memory->data()}};
}

}  // namespace rabbet::driver
