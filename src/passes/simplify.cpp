#include "passes/simplify.h"

#include <algorithm>
#include <numeric>

#include "ir/own_memory.h"
#include "ir/products.h"
#include "ir/view_chain.h"
#include "passes/attention_products.h"
#include "passes/editor.h"
#include "passes/node_order.h"

namespace rabbet::passes {
namespace {

using ir::NodeId;
using ir::ValueId;

// Whether the user can see this operand's memory and strides, and not only its values.
bool is_observable_operand(const ir::Graph& graph, const ir::Node& node, ValueId operand) {
  return ir::reads_memory(node) ||
         (node.as<ir::Call>() && ir::is_on_host(graph, ir::base_of(graph, operand)));
}

// The views on the way from memory to an output or an observable operand. They stay as they were
// written, since even the stride of an axis of extent 1 shows.
std::vector<bool> observable_views(const ir::Graph& graph) {
  std::vector<bool> observable(graph.value_count());
  const auto observe = [&](ValueId value) {
    const ValueId base = ir::base_of(graph, value);
    if (ir::has_own_memory(graph.producer(base))) {
      for (; value != base && !observable[value]; value = graph.producer(value).operands.front()) {
        observable[value] = true;
      }
    }
  };
  std::for_each(graph.outputs.begin(), graph.outputs.end(), observe);
  for (const ir::Node& node : graph.nodes()) {
    for (ValueId operand : node.operands) {
      if (is_observable_operand(graph, node, operand)) {
        observe(operand);
      }
    }
  }
  return observable;
}

class Simplifier {
 public:
  explicit Simplifier(ir::Graph& graph)
      : graph_(graph),
        editor_(graph),
        observable_(observable_views(graph)),
        roles_(attention_products(graph)),
        simplest_(graph.value_count()) {
    std::iota(simplest_.begin(), simplest_.end(), 0);
  }

  void run() {
    const std::vector<bool> live = live_nodes(graph_);
    for (NodeId id = 0; id < std::ssize(live); ++id) {
      if (live[id]) {
        visit(id);
      }
    }
    for (ir::Update& update : graph_.updates) {
      update.value = simplest_[update.value];
    }
    std::erase_if(graph_.updates, [&](const ir::Update& update) {
      return update.value == update.input || element_count(graph_.shape(update.input)) == 0;
    });
    editor_.finish();
  }

 private:
  void visit(NodeId id) {
    const ir::Node& node = graph_.node(id);
    if (ir::has_own_memory(node)) {
      simplify_operands(id);
      skip_inner_store(id);
      return;
    }
    const ValueId value = node.results.front();
    editor_.take_origin_of(value);
    if (observable_[value]) {
      simplest_[value] = simplest_copy(value);
      return;
    }
    simplify_operands(id);
    if (node.results.size() > 1) {
      take_apart(id);
    } else if (roles_[id] != AttentionRole::none && graph_.shape(value)[1] != 1) {
      // Heads that share their keys stay batches: as rows they would blur the blocks of a mask, and
      // strides may let only one of the two products join them.
      replace(value, editor_.simplest(value, "product_with_one_right_matrix"));
    } else {
      replace(value, editor_.simplest(value));
    }
  }

  void simplify_operands(NodeId id) {
    for (std::size_t i = 0; i < graph_.node(id).operands.size(); ++i) {
      const ir::Node& node = graph_.node(id);
      const ValueId operand = node.operands[i];
      if (!is_observable_operand(graph_, node, operand)) {
        graph_.set_operand(id, i, node.as<ir::Call>() ? on_device(operand) : simplest_[operand]);
      }
    }
  }

  // A store wants only its operand's values, so no chain of stores has to be followed later.
  void skip_inner_store(NodeId id) {
    if (graph_.node(id).as<ir::Store>()) {
      const ir::Node& inner = graph_.producer(graph_.node(id).operands.front());
      if (inner.as<ir::Store>()) {
        graph_.set_operand(id, 0, inner.operands.front());
      }
    }
  }

  // A call sees which memory its operand is in, so 1 * x must not become an x of the host's.
  ValueId on_device(ValueId operand) {
    const ValueId simplest = simplest_[operand];
    if (!ir::is_on_host(graph_, ir::base_of(graph_, simplest))) {
      return simplest;
    }
    editor_.take_origin_of(operand);
    const ir::Store store{contiguous_strides(graph_.shape(simplest))};
    return editor_.add_verbatim(store, {simplest}).front();
  }

  // The simplest value equal to an observable view, for readers that need only its elements.
  ValueId simplest_copy(ValueId view) {
    const ir::Node& node = graph_.producer(view);
    const ValueId operand = node.operands.front();
    if (ir::reads_memory(node) || simplest_[operand] == operand) {
      return editor_.simplest(view);
    }
    return editor_.add(node.operation, {simplest_[operand]});
  }

  // The rules know products with one result. `group_siblings` joins them again.
  void take_apart(NodeId id) {
    const ir::Node product = graph_.node(id);
    for (std::size_t i = 0; i < product.results.size(); ++i) {
      const ir::Node member = ir::member_of(product, i);
      replace(product.results[i], editor_.add(member.operation, member.operands));
    }
  }

  void replace(ValueId value, ValueId simpler) {
    simplest_[value] = simpler;
    editor_.replace(value, simpler);
  }

  ir::Graph& graph_;
  Editor editor_;
  std::vector<bool> observable_;
  std::vector<AttentionRole> roles_;
  std::vector<ValueId> simplest_;
};

}  // namespace

ir::Graph simplify(ir::Graph graph) {
  Simplifier(graph).run();
  return graph;
}

}  // namespace rabbet::passes
