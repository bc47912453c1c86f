#include "fusion/place_operands.h"

#include "ir/inference.h"
#include "support/fail.h"

namespace rabbet::fusion {
namespace {

bool has_strides(const ir::Layout& layout, const Strides& strides) {
  return ir::same_places(layout, {layout.shape, strides, layout.offset});
}

}  // namespace

Home OperandPlacer::alias(ir::ValueId value) const {
  const std::optional<Home> home = writer_.locate(value);
  expect(home.has_value(), "an output or the base of an as_strided is a view of stored memory");
  return *home;
}

ir::ValueId OperandPlacer::source_of(ir::ValueId value) const {
  while (!tasks_.providers[value] && tasks_.graph->producer(value).as<ir::View>() != nullptr) {
    value = tasks_.graph->producer(value).operands[0];
  }
  return value;
}

PlacedOperand OperandPlacer::store(ir::ValueId value, const ir::Layout& layout,
                                   const std::string& reason) {
  for (auto [known, end] = stored_.equal_range(value); known != end; ++known) {
    if (has_strides(known->second.home.layout, layout.strides)) {
      return known->second;
    }
  }
  const Home home{tasks_.add_scratch(value, layout), layout};
  const PlacedOperand placed{home, std::nullopt, writer_.write(value, home, reason)};
  stored_.emplace(value, placed);
  return placed;
}

std::optional<PlacedOperand> OperandPlacer::place_as_view(ir::ValueId value, const Test& fits,
                                                          bool row_major) {
  const ir::Graph& graph = *tasks_.graph;
  const ir::ValueId source = source_of(value);
  std::vector<ir::ValueId> views;
  for (ir::ValueId view = value; view != source; view = graph.producer(view).operands[0]) {
    views.insert(views.begin(), view);
  }

  // The last value of the chain that has to be in memory, in `start`; the rest are views of it.
  const auto& provider = tasks_.providers[source];
  ir::ValueId stored = source;
  ir::Layout start =
      row_major ? ir::contiguous_layout(graph.shape(source)) : tasks_.natural_layouts[source];
  ir::Layout layout = provider ? provider->home.layout : start;
  bool computed_for_this = !provider && graph.producer(source).as<ir::Map>() != nullptr;
  std::string reason = "a constant has to be in memory";
  for (const ir::ValueId view : views) {
    const ir::Node& node = graph.producer(view);
    computed_for_this = computed_for_this && writer_.has_one_user(node.operands[0]);
    const auto viewed = ir::apply_view(layout, *node.as<ir::View>());
    if (viewed && !(computed_for_this && node.as_view<ir::Slice>() != nullptr)) {
      layout = *viewed;
      continue;
    }
    reason =
        fmt::format("no strides describe {} with strides {} as {}", ir::to_string(layout.shape),
                    ir::to_string(layout.strides), ir::to_string(graph.shape(view)));
    stored = view;
    start = layout = ir::contiguous_layout(graph.shape(view));
  }
  if (!fits(layout)) {
    return std::nullopt;
  }
  if (provider && stored == source) {
    return PlacedOperand{{provider->home.buffer, layout}, source};
  }
  PlacedOperand placed = store(stored, start, reason);
  placed.home.layout = layout;
  return placed;
}

PlacedOperand OperandPlacer::for_product(ir::ValueId value, bool dense) {
  // What is computed for the product may as well be computed in the form that is fastest.
  // One element in the host's memory has to be spread out, since kernels take it by value.
  const ir::ValueId source = source_of(value);
  const bool needs_dense =
      dense || !tasks_.providers[source] || ir::is_on_host(*tasks_.graph, source);
  const auto fits = [&](const ir::Layout& layout) {
    return !needs_dense || is_dense_matrix(layout);
  };
  if (auto placed = place_as_view(value, fits, true)) {
    return *placed;
  }
  return store(value, ir::contiguous_layout(tasks_.graph->shape(value)),
               "the library takes only matrices with a unit stride and no overlap");
}

PlacedOperand OperandPlacer::for_call(ir::ValueId value, const Strides& strides,
                                      const std::string& name) {
  const ir::Graph& graph = *tasks_.graph;
  const ir::Layout wanted{graph.shape(value), strides, 0};
  const auto fits = [&](const ir::Layout& layout) {
    return element_count(layout.shape) == 0 || has_strides(layout, strides);
  };
  if (auto placed = place_as_view(value, fits, false)) {
    placed->home.layout.strides = strides;
    return *placed;
  }
  if (const ir::Node& node = graph.producer(value);
      node.as_view<ir::Expand>() != nullptr && ir::may_overlap_itself(wanted)) {
    PlacedOperand placed = for_call(node.operands[0], strides, name);
    placed.home.layout = *ir::apply_view(placed.home.layout, *node.as<ir::View>());
    return placed;
  }
  return store(value, ir::may_overlap_itself(wanted) ? ir::contiguous_layout(wanted.shape) : wanted,
               fmt::format("{} takes strides {}", name, ir::to_string(strides)));
}

}  // namespace rabbet::fusion
