#include "passes/store_outputs.h"

#include <unordered_map>

#include "ir/view_chain.h"
#include "passes/editor.h"

namespace rabbet::passes {
namespace {

using ir::ValueId;

class Storer {
 public:
  explicit Storer(Editor& editor) : editor_(editor), graph_(editor.graph()) {}

  // The same values as views of memory. Other readers go on reading the value that is not stored.
  ValueId in_memory(ValueId value) {
    const std::optional<ValueId> copy = ir::last_copy(graph_, value);
    const ValueId base = copy ? *copy : ir::base_of(graph_, value);
    return ir::has_own_memory(graph_.producer(base)) ? value : view_of_store(value, base);
  }

  bool stored_any() const { return !stored_.empty(); }

 private:
  ValueId view_of_store(ValueId value, ValueId base) {
    if (const auto found = stored_.find(value); found != stored_.end()) {
      return found->second;
    }
    ir::Operation operation = ir::Store{contiguous_strides(graph_.shape(value))};
    ValueId operand = value;
    if (value != base) {
      operation = graph_.producer(value).operation;
      operand = view_of_store(graph_.producer(value).operands.front(), base);
    }
    editor_.take_origin_of(value);
    return stored_[value] = editor_.add_verbatim(std::move(operation), {operand}).front();
  }

  Editor& editor_;
  const ir::Graph& graph_;
  std::unordered_map<ValueId, ValueId> stored_;
};

}  // namespace

ir::Graph store_outputs(ir::Graph graph) {
  Editor editor(graph);
  Storer storer(editor);
  const int node_count = graph.node_count();
  for (ir::NodeId id = 0; id < node_count; ++id) {
    if (ir::reads_memory(graph.node(id))) {
      for (std::size_t i = 0; i < graph.node(id).operands.size(); ++i) {
        graph.set_operand(id, i, storer.in_memory(graph.node(id).operands[i]));
      }
    }
  }
  for (ValueId& output : graph.outputs) {
    output = storer.in_memory(output);
  }
  if (storer.stored_any()) {
    editor.finish();
  }
  return graph;
}

}  // namespace rabbet::passes
