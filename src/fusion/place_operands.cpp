#include "fusion/place_operands.h"

#include <algorithm>

#include "ir/own_memory.h"
#include "ir/windows.h"
#include "support/fail.h"

namespace rabbet::fusion {
namespace {

bool has_strides(const ir::Layout& layout, const Strides& strides) {
  return ir::same_places(layout, {layout.shape, strides, layout.offset});
}

// Matrix units take 16-bit operands at full speed only if each row starts on 16 bytes. They take
// 8-bit operands only so, and only if K is the contiguous axis.
constexpr int line_alignment = 16;
constexpr std::int64_t row_multiple = 8;
constexpr std::int64_t shortest_padded_row = 64;

// Row-major, with a gap after each row if that aligns the next. Unless `always`, only rows of
// 8 bits and long ones of 16 get a gap.
ir::Layout aligned_rows(const ir::Type& type, bool always = false) {
  Shape room = type.shape;
  const int bytes = byte_size(type.dtype);
  const std::int64_t multiple = line_alignment / bytes;
  if (room.size() > 1 &&
      (always || bytes == 1 || (bytes == 2 && room.back() >= shortest_padded_row)) &&
      !divides(multiple, room.back())) {
    room.back() = ceil_div(room.back(), multiple) * multiple;
  }
  return {type.shape, contiguous_strides(room), 0};
}

// For a batch of matrices, the same by columns.
ir::Layout aligned_columns(const ir::Type& type, bool always = false) {
  const Shape transposed{type.shape[0], type.shape[2], type.shape[1]};
  return *ir::apply_view(aligned_rows({type.dtype, transposed}, always), {ir::Permute{{0, 2, 1}}});
}

// Whether the lines of an operand run along K, and lie a multiple of 16 bytes apart.
bool is_k_major(const ir::Layout& layout, DType dtype, Side side) {
  const std::int64_t multiple = line_alignment / byte_size(dtype);
  const auto is_aligned = [&](int axis) {
    return layout.shape[axis] == 1 || divides(multiple, layout.strides[axis]);
  };
  const bool is_left = side == Side::left;
  return layout.strides[is_left ? 2 : 1] == 1 && is_aligned(0) && is_aligned(is_left ? 1 : 2) &&
         divides(multiple, layout.offset);
}

// For a product's operand that is a reshape of `before`. If that only joins batches, the matrices
// keep their order: attention's keys are then not transposed on their way to memory.
ir::Layout layout_of_reshaped_operand(const ir::Type& type, const ir::Layout& before) {
  const std::size_t rank = before.shape.size();
  const bool keeps_matrices =
      rank > 2 && std::equal(before.shape.end() - 2, before.shape.end(), type.shape.end() - 2);
  if (!keeps_matrices) {
    return ir::contiguous_layout(type.shape);
  }
  const bool is_by_columns = before.strides[rank - 2] == 1 && before.strides[rank - 1] > 1;
  return is_by_columns ? aligned_columns(type) : aligned_rows(type);
}

// Whether the source's natural layout is not row-major, but makes its view `matrix` so. That is how
// a channels-last image lies, which for one sample could also be read by columns.
bool is_row_major_by_nature(const TaskGraph& tasks, ir::ValueId source, ir::ValueId matrix) {
  const auto is_row_major = [&](ir::ValueId value) {
    const ir::Layout& layout = tasks.natural_layouts[value];
    return ir::same_places(layout, ir::contiguous_layout(layout.shape));
  };
  const ir::Graph& graph = *tasks.graph;
  for (ir::ValueId view = matrix; view != source; view = graph.producer(view).operands[0]) {
    const ir::Node& node = graph.producer(view);
    if (!is_rearrangement(node) ||
        !ir::apply_view(tasks.natural_layouts[node.operands[0]], *node.as<ir::View>())) {
      return false;
    }
  }
  return graph.shape(source).size() > 2 && is_row_major(matrix) && !is_row_major(source);
}

}  // namespace

Placement OperandPlacer::alias(ir::ValueId value) const {
  const std::optional<Placement> placement = writer_.locate(value);
  expect(placement.has_value(),
         "an output or the base of an as_strided is a view of stored memory");
  return *placement;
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
    if (has_strides(known->second.placement.layout, layout.strides)) {
      return known->second;
    }
  }
  const Placement placement{tasks_.add_scratch(value, layout), layout};
  const PlacedOperand placed{placement, std::nullopt, writer_.write(value, placement, reason)};
  stored_.emplace(value, placed);
  return placed;
}

std::optional<PlacedOperand> OperandPlacer::place_as_view(ir::ValueId value, const Test& fits,
                                                          ir::Layout start, bool is_matrix) {
  const ir::Graph& graph = *tasks_.graph;
  const ir::ValueId source = source_of(value);
  std::vector<ir::ValueId> views;
  for (ir::ValueId view = value; view != source; view = graph.producer(view).operands[0]) {
    views.push_back(view);
  }
  std::reverse(views.begin(), views.end());

  // The last value of the chain that has to be in memory, in `start`; the rest are views of it.
  const auto& provider = tasks_.providers[source];
  ir::ValueId stored = source;
  ir::Layout layout = provider ? provider->placement.layout : start;
  bool computed_for_this = !provider && (graph.producer(source).as<ir::Map>() != nullptr ||
                                         ir::is_windows(graph, source));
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
        fmt::format("no strides describe {} with strides {} as {}", ir::outline_of(layout.shape),
                    ir::outline_of(layout.strides), ir::outline_of(graph.shape(view)));
    stored = view;
    start = layout = is_matrix && view == value && node.as_view<ir::Reshape>() != nullptr
                         ? layout_of_reshaped_operand(graph.type(view), layout)
                         : ir::contiguous_layout(graph.shape(view));
  }
  if (!fits(layout)) {
    return std::nullopt;
  }
  if (provider && stored == source) {
    return PlacedOperand{{provider->placement.buffer, layout}, source};
  }
  PlacedOperand placed = store(stored, start, reason);
  placed.placement.layout = layout;
  return placed;
}

std::optional<PlacedOperand> OperandPlacer::aligned_copy(ir::ValueId value, bool always) {
  const ir::Type& type = tasks_.graph->type(value);
  const std::optional<Placement> placement = writer_.locate(value);
  if (!placement || byte_size(type.dtype) != 2 || !is_dense_matrix(placement->layout) ||
      (!always && min(type.shape[1], type.shape[2]) < shortest_padded_row)) {
    return std::nullopt;
  }
  const Strides& strides = placement->layout.strides;
  const bool is_row_major = strides[2] == 1;
  if (tasks_.alignment_of(*placement) == 2 * row_multiple &&
      divides(row_multiple, strides[is_row_major ? 1 : 2]) &&
      (type.shape[0] == 1 || divides(row_multiple, strides[0]))) {
    return std::nullopt;
  }
  const ir::Layout layout =
      is_row_major ? aligned_rows(type, always) : aligned_columns(type, always);
  return store(value, layout, "a product is faster on lines that start on 16 bytes");
}

PlacedOperand OperandPlacer::for_product(ir::ValueId value, Side side, Operands operands) {
  const bool aligns = operands == Operands::aligned || operands == Operands::k_major;
  const bool aligns_short_lines =
      operands == Operands::k_major && byte_size(tasks_.graph->dtype(value)) == 2;
  if (auto copy = aligns ? aligned_copy(value, aligns_short_lines) : std::nullopt) {
    return *copy;
  }
  // What is computed for the product may as well be computed in the form that is fastest.
  // One element in the host's memory has to be spread out, since kernels take it by value.
  const ir::Graph& graph = *tasks_.graph;
  const ir::ValueId source = source_of(value);
  const bool needs_dense =
      operands != Operands::strided || !tasks_.providers[source] || ir::is_on_host(graph, source);
  const auto& provider = tasks_.providers[source];
  const DType dtype = graph.dtype(value);
  const bool needs_k_major = (byte_size(dtype) == 1 && (aligns || !provider)) ||
                             (dtype == DType::f32 && operands == Operands::k_major);
  const bool is_misaligned = needs_k_major && provider &&
                             tasks_.buffers[provider->placement.buffer].alignment < line_alignment;
  const auto fits = [&](const ir::Layout& layout) {
    return (!needs_dense || is_dense_matrix(layout)) &&
           (!needs_k_major || (is_k_major(layout, dtype, side) && !is_misaligned));
  };
  // Padding the source's lines aligns the matrix only if they are its rows or its columns.
  const Shape& matrix = graph.shape(value);
  const Shape& shape = graph.shape(source);
  const bool keeps_rows =
      !shape.empty() && (shape.back() == matrix[1] || shape.back() == matrix[2]);
  ir::Layout start = keeps_rows ? aligned_rows(graph.type(source), aligns_short_lines)
                                : ir::contiguous_layout(shape);
  if (!provider && is_row_major_by_nature(tasks_, source, value)) {
    start = tasks_.natural_layouts[source];
  }
  if (auto placed = place_as_view(value, fits, start, true)) {
    return *placed;
  }
  if (needs_k_major) {
    const ir::Type& type = graph.type(value);
    return store(value, side == Side::left ? aligned_rows(type, true) : aligned_columns(type, true),
                 dtype == DType::f32
                     ? "a product in TF32 needs lines that run along K and start on 16 bytes"
                     : "a product of 8 bits needs lines that run along K and start on 16 bytes");
  }
  return store(value, aligned_rows(graph.type(value)),
               "the library takes only matrices with a unit stride and no overlap");
}

PlacedOperand OperandPlacer::for_ends(ir::ValueId value) {
  const ir::Graph& graph = *tasks_.graph;
  if (ir::is_on_host(graph, source_of(value))) {
    return store(value, ir::contiguous_layout(graph.shape(value)),
                 "a product reads the ends of its segments on the device");
  }
  return for_call(value, {1}, "a segmented product");
}

PlacedOperand OperandPlacer::for_call(ir::ValueId value, const Strides& strides,
                                      const std::string& name) {
  const ir::Graph& graph = *tasks_.graph;
  const ir::Layout wanted{graph.shape(value), strides, 0};
  const auto fits = [&](const ir::Layout& layout) {
    return element_count(layout.shape) == 0 || has_strides(layout, strides);
  };
  if (auto placed = place_as_view(value, fits, tasks_.natural_layouts[source_of(value)], false)) {
    placed->placement.layout.strides = strides;
    return *placed;
  }
  if (const ir::Node& node = graph.producer(value);
      node.as_view<ir::Expand>() != nullptr && ir::may_overlap_itself(wanted)) {
    PlacedOperand placed = for_call(node.operands[0], strides, name);
    placed.placement.layout = *ir::apply_view(placed.placement.layout, *node.as<ir::View>());
    return placed;
  }
  return store(value, ir::may_overlap_itself(wanted) ? ir::contiguous_layout(wanted.shape) : wanted,
               fmt::format("{} takes strides {}", name, ir::outline_of(strides)));
}

}  // namespace rabbet::fusion
