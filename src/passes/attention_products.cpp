#include "passes/attention_products.h"

#include <optional>

#include "ir/segments.h"
#include "passes/recomputed_weights.h"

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
    } else if (ir::is_plain_product(node)) {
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

std::vector<AttentionPair> attention_pairs(const ir::Graph& graph) {
  const std::vector<bool> leads_to_softmax = lead_to_softmax(graph);
  std::vector<AttentionPair> pairs;
  std::vector<std::optional<NodeId>> scores_behind(graph.node_count());
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    const ir::Node& node = graph.node(id);
    if (!ir::is_plain_product(node)) {
      for (const ValueId operand : node.operands) {
        const std::optional<NodeId> scores = scores_behind[graph.producer_id(operand)];
        if (scores && is_pointwise(graph, node)) {
          scores_behind[id] = scores;
        }
      }
    } else if (leads_to_softmax[id]) {
      scores_behind[id] = id;
    } else if (const auto scores = scores_behind[graph.producer_id(node.operands[0])]) {
      pairs.push_back({*scores, id});
    }
  }
  return pairs;
}

std::vector<AttentionRole> attention_products(const ir::Graph& graph) {
  const std::vector<bool> leads_to_softmax = lead_to_softmax(graph);
  std::vector<AttentionRole> roles(graph.node_count());
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    if (leads_to_softmax[id] && ir::is_plain_product(graph.node(id))) {
      roles[id] = AttentionRole::scores;
    }
  }
  for (const AttentionPair& pair : attention_pairs(graph)) {
    roles[pair.values] = AttentionRole::values;
  }
  const RecomputedWeights recomputed(graph);
  for (const WeightsReader& reader : recomputed.readers()) {
    roles[reader.product] = AttentionRole::recomputed;
  }
  for (ValueId value = 0; value < graph.value_count(); ++value) {
    if (recomputed.gives_scores(value) &&
        roles[graph.producer_id(value)] != AttentionRole::scores) {
      roles[graph.producer_id(value)] = AttentionRole::recomputed;
    }
  }
  return roles;
}

}  // namespace rabbet::passes
