#include "passes/node_order.h"

#include <utility>

#include "support/fail.h"

namespace rabbet::passes {
namespace {

using ir::NodeId;

bool is_ordered_call(const ir::Node& node) {
  const auto* call = node.as<ir::Call>();
  return call != nullptr && call->ordered;
}

// A depth-first walk with a stack of its own, since a graph can be deeper than a thread's.
class Placer {
 public:
  explicit Placer(const ir::Graph& graph)
      : graph_(graph), fixed_(fixed_predecessors(graph)), states_(graph.node_count()) {
    order_.reserve(graph.node_count());
  }

  void place(NodeId root) {
    enter(root);
    while (!stack_.empty()) {
      const NodeId id = stack_.back().node;
      const std::size_t step = stack_.back().step++;
      const std::vector<ir::ValueId>& operands = graph_.node(id).operands;
      if (step < operands.size()) {
        enter(graph_.producer_id(operands[step]));
      } else if (step == operands.size() && fixed_[id] != no_node) {
        enter(fixed_[id]);
      } else {
        states_[id] = State::placed;
        order_.push_back(id);
        stack_.pop_back();
      }
    }
  }

  std::vector<NodeId> take_order() { return std::move(order_); }

 private:
  enum class State : std::uint8_t { waiting, entered, placed };
  struct Visit {
    NodeId node;
    std::size_t step;
  };

  void enter(NodeId id) {
    expect(states_[id] != State::entered, "an edited graph has no cycle");
    if (states_[id] == State::waiting) {
      states_[id] = State::entered;
      stack_.push_back({id, 0});
    }
  }

  const ir::Graph& graph_;
  std::vector<NodeId> fixed_;
  std::vector<State> states_;
  std::vector<Visit> stack_;
  std::vector<NodeId> order_;
};

}  // namespace

std::vector<NodeId> fixed_predecessors(const ir::Graph& graph) {
  std::vector<NodeId> predecessors(graph.node_count(), no_node);
  NodeId last_input = no_node;
  NodeId last_call = no_node;
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    if (graph.node(id).as<ir::Input>()) {
      predecessors[id] = std::exchange(last_input, id);
    } else if (is_ordered_call(graph.node(id))) {
      predecessors[id] = std::exchange(last_call, id);
    }
  }
  return predecessors;
}

std::vector<bool> live_nodes(const ir::Graph& graph) {
  std::vector<NodeId> pending;
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    if (graph.node(id).as<ir::Input>() || is_ordered_call(graph.node(id))) {
      pending.push_back(id);
    }
  }
  for (ir::ValueId output : graph.outputs) {
    pending.push_back(graph.producer_id(output));
  }
  for (const ir::Update& update : graph.updates) {
    pending.push_back(graph.producer_id(update.value));
  }

  std::vector<bool> live(graph.node_count());
  while (!pending.empty()) {
    const NodeId id = pending.back();
    pending.pop_back();
    if (!live[id]) {
      live[id] = true;
      for (ir::ValueId operand : graph.node(id).operands) {
        pending.push_back(graph.producer_id(operand));
      }
    }
  }
  return live;
}

std::vector<NodeId> order_live_nodes(const ir::Graph& graph, const std::vector<NodeId>& wanted) {
  const std::vector<bool> live = live_nodes(graph);
  Placer placer(graph);
  for (NodeId id : wanted) {
    if (live[id]) {
      placer.place(id);
    }
  }
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    if (live[id]) {
      placer.place(id);
    }
  }
  return placer.take_order();
}

}  // namespace rabbet::passes
