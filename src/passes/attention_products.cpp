#include "passes/attention_products.h"

#include <algorithm>

namespace rabbet::passes {
namespace {

using ir::NodeId;
using ir::ValueId;

bool is_pointwise(const ir::Graph& graph, const ir::Node& node) {
  const bool is_idle_expand = node.as_view<ir::Expand>() != nullptr &&
                              graph.shape(node.operands[0]) == graph.shape(node.results[0]);
  return node.as<ir::Map>() != nullptr || node.as_view<ir::Reshape>() != nullptr || is_idle_expand;
}

// For each node, whether its result goes where AttentionRole::scores says.
std::vector<bool> lead_to_softmax(const ir::Graph& graph) {
  struct Reach {
    bool maximum = false, product = false, weights = false;
  };
  std::vector<Reach> reach(graph.node_count());
  std::vector<bool> found(graph.node_count());
  for (NodeId id = graph.node_count(); id-- > 0;) {
    const ir::Node& node = graph.node(id);
    const auto* map = node.as<ir::Map>();
    const Reach own = reach[id];
    found[id] = own.maximum && own.weights;
    if (const auto* reduce = node.as<ir::Reduce>()) {
      reach[graph.producer_id(node.operands[0])].maximum |= reduce->kind == ReduceKind::max;
    } else if (node.as<ir::Contract>() != nullptr) {
      reach[graph.producer_id(node.operands[0])].product = true;
    } else if (is_pointwise(graph, node)) {
      for (const ValueId operand : node.operands) {
        Reach& earlier = reach[graph.producer_id(operand)];
        earlier.maximum |= own.maximum;
        earlier.product |= own.product;
        earlier.weights |= own.weights || (own.product && map != nullptr && map->op == MapOp::exp);
      }
    }
  }
  return found;
}

}  // namespace

std::vector<AttentionRole> attention_products(const ir::Graph& graph) {
  const std::vector<bool> leads_to_softmax = lead_to_softmax(graph);
  std::vector<AttentionRole> roles(graph.node_count());
  std::vector<bool> follows_scores(graph.node_count());
  const auto is_from_scores = [&](ValueId value) -> bool {
    return follows_scores[graph.producer_id(value)];
  };
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    const ir::Node& node = graph.node(id);
    if (node.as<ir::Contract>() == nullptr) {
      follows_scores[id] =
          std::ranges::any_of(node.operands, is_from_scores) && is_pointwise(graph, node);
    } else if (leads_to_softmax[id]) {
      roles[id] = AttentionRole::scores;
      follows_scores[id] = true;
    } else if (is_from_scores(node.operands[0])) {
      roles[id] = AttentionRole::values;
    }
  }
  return roles;
}

}  // namespace rabbet::passes
