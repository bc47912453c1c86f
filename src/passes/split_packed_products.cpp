#include "passes/split_packed_products.h"

#include <algorithm>
#include <optional>

#include "passes/editor.h"

namespace rabbet::passes {
namespace {

using ir::NodeId;
using ir::ValueId;

// Many products may share one chain, as the terms of a long sum do, and each would follow it.
constexpr std::size_t longest_chain = 128;

struct PackedProduct {
  std::vector<ValueId> chain;   // the product, then each value that alone reads the one before
  std::vector<ValueId> pieces;  // slices of the last of them, from left to right
};

class Finder {
 public:
  Finder(const ir::Graph& graph, int limit)
      : graph_(graph), limit_(limit), users_(users_of_values(graph)), leaves_(graph.value_count()) {
    for (ValueId output : graph.outputs) {
      leaves_[output] = true;
    }
    for (const ir::Update& update : graph.updates) {
      leaves_[update.value] = true;
    }
  }

  std::optional<PackedProduct> find(ValueId product) const {
    PackedProduct packed{{product}};
    while (const std::optional<ValueId> next = next_in_chain(packed.chain.back())) {
      if (packed.chain.size() == longest_chain) {
        return std::nullopt;
      }
      packed.chain.push_back(*next);
    }
    packed.pieces = pieces_of(packed.chain.back());
    if (std::none_of(packed.pieces.begin(), packed.pieces.end(),
                     [&](ValueId piece) { return feeds_computation(piece); })) {
      return std::nullopt;
    }
    return packed;
  }

 private:
  std::optional<ValueId> next_in_chain(ValueId value) const {
    const std::vector<NodeId>& users = users_[value];
    if (leaves_[value] || users.empty() || users.front() != users.back()) {
      return std::nullopt;
    }
    const ir::Node& user = graph_.node(users.front());
    const auto* reshape = user.as_view<ir::Reshape>();
    const bool keeps_columns = reshape != nullptr && !reshape->shape.empty() &&
                               reshape->shape.back() == graph_.shape(value).back();
    if (!user.as<ir::Map>() && !keeps_columns) {
      return std::nullopt;
    }
    return user.results.front();
  }

  // The disjoint slices of its last axis that the value is read through. Empty if it is read in any
  // other way.
  std::vector<ValueId> pieces_of(ValueId value) const {
    if (leaves_[value] || users_[value].size() < 2 || std::ssize(users_[value]) > limit_) {
      return {};
    }
    std::vector<ValueId> pieces;
    for (NodeId user : users_[value]) {
      const auto* slice = graph_.node(user).as_view<ir::Slice>();
      if (slice == nullptr || slice->step != 1 ||
          slice->axis + 1 != std::ssize(graph_.shape(value))) {
        return {};
      }
      pieces.push_back(graph_.node(user).results.front());
    }
    std::sort(pieces.begin(), pieces.end(),
              [&](ValueId a, ValueId b) { return slice_of(a).start < slice_of(b).start; });
    const auto overlap = [&](ValueId a, ValueId b) {
      return slice_of(a).start + slice_of(a).extent > slice_of(b).start;
    };
    if (std::adjacent_find(pieces.begin(), pieces.end(), overlap) != pieces.end()) {
      return {};
    }
    return pieces;
  }

  const ir::Slice& slice_of(ValueId piece) const {
    return *graph_.producer(piece).as_view<ir::Slice>();
  }

  // Whether a kernel reads the value. A call gains nothing from a split, as it takes a strided
  // view.
  bool feeds_computation(ValueId value) const {
    for (std::vector<ValueId> pending{value}; !pending.empty();) {
      const std::vector<NodeId>& users = users_[pending.back()];
      pending.pop_back();
      for (NodeId id : users) {
        const ir::Node& user = graph_.node(id);
        if (user.as<ir::View>()) {
          pending.push_back(user.results.front());
        } else if (!user.as<ir::Call>()) {
          return true;
        }
      }
    }
    return false;
  }

  const ir::Graph& graph_;
  int limit_;
  std::vector<std::vector<NodeId>> users_;
  std::vector<bool> leaves_;  // of each value: whether it leaves the graph
};

// Computes the chain again for the columns of one piece.
ValueId compute_piece(Editor& editor, const std::vector<ValueId>& chain, const ir::Slice& piece) {
  const ir::Graph& graph = editor.graph();
  const auto columns_of = [&](ValueId whole) {
    const int last_axis = static_cast<int>(graph.shape(whole).size()) - 1;
    return editor.slice(whole, last_axis, piece.start, piece.extent);
  };

  editor.take_origin_of(chain.front());
  ir::Node product = graph.producer(chain.front());
  product.operands[1] = columns_of(product.operands[1]);
  if (product.as<ir::Contract>()->scaled) {
    product.operands.back() = columns_of(product.operands.back());
  }
  ValueId part = editor.add(product.operation, product.operands);
  for (std::size_t i = 1; i < chain.size(); ++i) {
    editor.take_origin_of(chain[i]);
    ir::Node node = graph.producer(chain[i]);
    if (node.as<ir::Map>()) {
      for (ValueId& operand : node.operands) {
        operand = operand == chain[i - 1] ? part : columns_of(operand);
      }
      part = editor.add(std::move(node.operation), std::move(node.operands));
    } else {
      Shape shape = graph.shape(chain[i]);
      shape.back() = piece.extent;
      part = editor.reshape(part, std::move(shape));
    }
  }
  return part;
}

std::vector<PackedProduct> find_packed_products(const ir::Graph& graph, int limit) {
  const auto is_slice = [](const ir::Node& node) { return node.as_view<ir::Slice>() != nullptr; };
  if (std::none_of(graph.nodes().begin(), graph.nodes().end(), is_slice)) {
    return {};
  }
  const Finder finder(graph, limit);
  std::vector<PackedProduct> found;
  // Two products may be added together before the sum is sliced. Only the first is split.
  std::vector<bool> claimed(graph.value_count());
  for (const ir::Node& node : graph.nodes()) {
    if (node.as<ir::Contract>() && node.results.size() == 1) {
      std::optional<PackedProduct> packed = finder.find(node.results.front());
      if (packed && !claimed[packed->chain.back()]) {
        claimed[packed->chain.back()] = true;
        found.push_back(std::move(*packed));
      }
    }
  }
  return found;
}

}  // namespace

ir::Graph split_packed_products(ir::Graph graph, int limit) {
  const std::vector<PackedProduct> found = find_packed_products(graph, limit);
  if (found.empty()) {
    return graph;
  }
  Editor editor(graph);
  for (const PackedProduct& packed : found) {
    for (ValueId piece : packed.pieces) {
      const ir::Slice slice = *graph.producer(piece).as_view<ir::Slice>();
      editor.replace(piece, compute_piece(editor, packed.chain, slice));
    }
  }
  editor.finish();
  return graph;
}

}  // namespace rabbet::passes
