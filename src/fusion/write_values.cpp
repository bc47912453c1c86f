#include "fusion/write_values.h"

#include <algorithm>
#include <iterator>
#include <tuple>

#include "ir/view_chain.h"
#include "support/interrupt.h"

namespace rabbet::fusion {
namespace {

// Up to this many pieces of one row are better picked from by one kernel than written by several.
constexpr std::size_t most_pieces_in_a_row = 4;
// A kernel that picks among pieces reads all of them at every element.
constexpr std::size_t most_pieces_picked = 8;
constexpr int most_nested_pieces_picked = 16;
// A piece this near to a product or a reduction is taken to be computed in the same kernel.
constexpr int longest_epilogue = 12;
// Each reader of a concatenation depends on each task that its provider lists.
constexpr std::size_t most_writers_listed = 64;

// The layout that a rearrangement's operand must have for its result to have `layout`.
std::optional<ir::Layout> undo_rearrangement(const ir::Node& node, const Shape& operand,
                                             const ir::Layout& layout) {
  if (const auto* permute = node.as_view<ir::Permute>()) {
    return ir::apply_view(layout, {ir::Permute{ir::inverse_permutation(permute->axes)}});
  }
  return ir::apply_view(layout, {ir::Reshape{operand}});
}

bool narrows_reduction(const ir::Graph& graph, const ir::Node& node) {
  const auto* map = node.as<ir::Map>();
  return map != nullptr && map->op == MapOp::convert &&
         graph.producer(node.operands[0]).as<ir::Reduce>() != nullptr;
}

}  // namespace

bool is_dense_matrix(const ir::Layout& layout) {
  const auto runs_along = [&](int inner, int outer) {
    return (layout.shape[inner] == 1 || layout.strides[inner] == 1) &&
           (layout.shape[outer] == 1 || layout.strides[outer] >= layout.shape[inner]);
  };
  return runs_along(2, 1) || runs_along(1, 2);
}

ValueWriter::ValueWriter(TaskGraph& tasks, bool assemble_concats)
    : tasks_(tasks),
      graph_(*tasks.graph),
      assemble_concats_(assemble_concats),
      use_counts_(graph_.value_count()),
      nested_pieces_(graph_.value_count(), 1),
      kernel_distance_(graph_.value_count(), longest_epilogue + 1) {
  for (const ir::Node& node : graph_.nodes()) {
    int pieces = 0;
    int distance = longest_epilogue + 1;
    for (const ir::ValueId operand : node.operands) {
      ++use_counts_[operand];
      pieces = std::min(pieces + nested_pieces_[operand], most_nested_pieces_picked + 1);
      distance = std::min(distance, kernel_distance_[operand] + 1);
    }
    for (const ir::ValueId result : node.results) {
      if (node.as<ir::Concat>() != nullptr) {
        nested_pieces_[result] = pieces;
      } else if (node.as<ir::Contract>() != nullptr || node.as<ir::Reduce>() != nullptr) {
        kernel_distance_[result] = 0;
      } else if (node.as<ir::Map>() != nullptr || is_rearrangement(node)) {
        kernel_distance_[result] = distance;
      }
    }
  }
  for (const ir::Update& update : graph_.updates) {
    ++use_counts_[update.value];
  }
}

Placement ValueWriter::new_scratch(ir::ValueId value) {
  const bool is_view = graph_.producer(value).as<ir::View>() != nullptr;
  const ir::Layout& natural = tasks_.natural_layouts[value];
  const ir::Layout layout =
      is_view || tasks_.providers[value] ? ir::contiguous_layout(natural.shape) : natural;
  return {tasks_.add_scratch(value, layout), layout};
}

std::optional<Placement> ValueWriter::locate(ir::ValueId value) const {
  std::vector<ir::ValueId> views;
  for (; !tasks_.providers[value] && !located_.contains(value);
       value = graph_.producer(value).operands[0]) {
    if (graph_.producer(value).as<ir::View>() == nullptr) {
      return std::nullopt;
    }
    views.push_back(value);
  }
  Placement placement =
      tasks_.providers[value] ? tasks_.providers[value]->placement : located_.at(value);
  for (auto view = views.rbegin(); view != views.rend(); ++view) {
    auto layout = ir::apply_view(placement.layout, *graph_.producer(*view).as<ir::View>());
    if (!layout) {
      return std::nullopt;
    }
    placement.layout = std::move(*layout);
    located_.emplace(*view, placement);
  }
  return placement;
}

bool ValueWriter::has_many_pieces(ir::ValueId value) const {
  const ir::Node& node = graph_.producer(value);
  return node.as<ir::Concat>() != nullptr && (node.operands.size() > most_pieces_picked ||
                                              nested_pieces_[value] > most_nested_pieces_picked);
}

std::vector<int> ValueWriter::write(ir::ValueId value, const Placement& placement,
                                    const std::string& reason) {
  std::vector<int> completed = start({value, placement, Lifetime::lasting}, reason);
  while (!assemblies_.empty()) {
    Assembly& innermost = assemblies_.back();
    innermost.writers.insert(innermost.writers.end(), completed.begin(), completed.end());
    const bool scatters = graph_.producer(innermost.whole.value).as<ir::Scatter>() != nullptr;
    completed = scatters ? continue_scatter() : continue_concat();
  }
  return completed;
}

std::vector<int> ValueWriter::start(const Request& request, const std::string& reason) {
  check_interrupt();
  if (element_count(request.placement.layout.shape) == 0 ||
      is_in_place(request.value, request.placement)) {
    return {};
  }
  if (std::optional<Request> direct = before_rearrangements(request)) {
    const ir::Node& node = graph_.producer(direct->value);
    if (node.as<ir::Scatter>() != nullptr ||
        (node.as<ir::Concat>() != nullptr &&
         is_worth_assembling(direct->value, direct->placement))) {
      assemblies_.push_back({*std::move(direct)});
      return {};
    }
    // Other readers would rather compute a constant than load it, and need a reduction unrounded.
    if (node.as<ir::View>() == nullptr && !node.operands.empty() &&
        !narrows_reduction(graph_, node) &&
        (node.as<ir::Contract>() == nullptr || is_dense_matrix(direct->placement.layout))) {
      const int task = tasks_.add_compute_task(direct->value, direct->placement);
      tasks_.tasks[task].must_store = true;
      tasks_.tasks[task].copy_reason = "a concatenation of values that lie elsewhere";
      return {task};
    }
  }
  tasks_.tasks.push_back({Task::Kind::copy, graph_.producer_id(request.value), request.value,
                          request.placement, true, reason});
  return {static_cast<int>(tasks_.tasks.size()) - 1};
}

bool ValueWriter::is_in_place(ir::ValueId value, const Placement& placement) const {
  if (graph_.producer(ir::base_of(graph_, value)).as<ir::Input>() == nullptr) {
    return false;
  }
  const std::optional<Placement> found = locate(value);
  return found && found->buffer == placement.buffer &&
         ir::same_places(found->layout, placement.layout);
}

std::optional<ValueWriter::Request> ValueWriter::before_rearrangements(Request request) const {
  while (!tasks_.providers[request.value] &&
         (request.lifetime == Lifetime::lasting || has_one_user(request.value))) {
    const ir::Node& node = graph_.producer(request.value);
    if (!is_rearrangement(node)) {
      return request;
    }
    request.value = node.operands[0];
    auto layout = undo_rearrangement(node, graph_.shape(request.value), request.placement.layout);
    if (!layout) {
      break;
    }
    request.placement.layout = std::move(*layout);
  }
  return std::nullopt;
}

std::vector<int> ValueWriter::continue_scatter() {
  Assembly& assembly = assemblies_.back();
  const auto [value, placement, lifetime] = assembly.whole;
  if (assembly.next_operand++ == 0) {
    return start({graph_.producer(value).operands[0], placement, Lifetime::overwritten},
                 "the base of a scatter is needed as it was");
  }
  const int task = static_cast<int>(tasks_.tasks.size());
  tasks_.tasks.push_back({Task::Kind::scatter, graph_.producer_id(value), value, placement, true});
  tasks_.tasks.back().after = std::move(assembly.writers);
  tasks_.providers[value] = Provider{placement, {task}};
  assemblies_.pop_back();
  return {task};
}

std::vector<int> ValueWriter::continue_concat() {
  Assembly& assembly = assemblies_.back();
  const auto [value, placement, lifetime] = assembly.whole;
  const ir::Node& node = graph_.producer(value);
  if (assembly.next_operand < node.operands.size()) {
    const ir::ValueId piece = node.operands[assembly.next_operand++];
    const int axis = node.as<ir::Concat>()->axis;
    const ir::Slice slice{axis, assembly.next_start, graph_.shape(piece)[axis], 1};
    assembly.next_start = slice.start + slice.extent;
    return start({piece, {placement.buffer, *ir::apply_view(placement.layout, {slice})}, lifetime},
                 "a piece of a concatenation lies elsewhere");
  }
  std::vector<int> writers = std::move(assembly.writers);
  if (writers.size() > most_writers_listed) {
    writers = {order_last(writers)};
  }
  tasks_.providers[value] = Provider{placement, writers};
  assemblies_.pop_back();
  return writers;
}

// A task reads only earlier values, or its own if it is a copy. So none of the others can depend on
// the task that is last in that order, and no cycle arises.
int ValueWriter::order_last(const std::vector<int>& writers) {
  const int last = std::ranges::max(writers, {}, [&](int task) {
    return std::tuple(tasks_.tasks[task].value, tasks_.tasks[task].kind == Task::Kind::copy, task);
  });
  std::ranges::remove_copy(writers, std::back_inserter(tasks_.tasks[last].after), last);
  return last;
}

bool ValueWriter::is_worth_assembling(ir::ValueId concat, const Placement& placement) const {
  if (!assemble_concats_) {
    return false;
  }
  const ir::Node& node = graph_.producer(concat);
  const bool cuts_rows = placement.layout.strides[node.as<ir::Concat>()->axis] == 1;
  const bool updates_input = tasks_.buffers[placement.buffer].kind == Buffer::Kind::input;
  return !cuts_rows || updates_input || node.operands.size() > most_pieces_in_a_row ||
         has_many_pieces(concat) || std::ranges::any_of(node.operands, [&](ir::ValueId piece) {
           return kernel_distance_[piece] <= longest_epilogue;
         });
}

}  // namespace rabbet::fusion
