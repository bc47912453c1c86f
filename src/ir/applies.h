// Tells whether a node, or the node behind a value, is a given map.
#pragma once

#include "ir/graph.h"

namespace rabbet::ir {

inline bool applies(const Node& node, MapOp op) {
  const auto* map = node.as<Map>();
  return map != nullptr && map->op == op;
}

inline bool applies(const Graph& graph, ValueId value, MapOp op) {
  return applies(graph.producer(value), op);
}

}  // namespace rabbet::ir
