// Translates between a builder's kind of value and the graph's value numbers.
#pragma once

#include <utility>
#include <vector>

#include "ir/graph.h"
#include "rabbet/graph.h"
#include "support/fail.h"

namespace rabbet::ir {

struct Handles {
  static ValueId id(const BasicBuilder<ValueId>& builder, ValueId value) {
    if (value < 0 || value >= builder.graph_->value_count()) {
      internal_error("there is no value {}", value);
    }
    return value;
  }

  static ValueId id(const BasicBuilder<Value>& builder, const Value& value) {
    if (value.graph_.get() != builder.graph_) {
      fail("a value that this graph did not make was given to it");
    }
    return value.id_;
  }

  static ValueId handle(const BasicBuilder<ValueId>& /*builder*/, ValueId id) { return id; }

  static Value handle(const BasicBuilder<Value>& builder, ValueId id) {
    Value value;
    value.graph_ = static_cast<const rabbet::Graph&>(builder).owned_;
    value.id_ = id;
    return value;
  }

  static const Type& type(const Value& value) {
    if (!value.graph_) {
      fail("the value belongs to no graph");
    }
    return value.graph_->type(value.id_);
  }

  template <class V>
  static std::vector<V> append_node(BasicBuilder<V>& builder, Operation operation,
                                    const std::vector<V>& operands) {
    std::vector<ValueId> ids;
    ids.reserve(operands.size());
    for (const V& operand : operands) {
      ids.push_back(id(builder, operand));
    }
    const NodeId node = builder.graph_->add(std::move(operation), std::move(ids), builder.origin_);
    std::vector<V> results;
    for (const ValueId result : builder.graph_->node(node).results) {
      results.push_back(handle(builder, result));
    }
    return results;
  }
};

// Appends a node with one result.
template <class V>
V append(BasicBuilder<V>& builder, Operation operation, const std::vector<V>& operands = {}) {
  return Handles::append_node(builder, std::move(operation), operands).front();
}

}  // namespace rabbet::ir
