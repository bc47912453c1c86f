#include "passes/specialize.h"

#include "ir/verify.h"
#include "support/fail.h"

namespace rabbet::passes {
namespace {

// Gives every size in an operation its value for this call.
struct SizeSetter {
  std::span<const std::int64_t> variables;

  template <class... Fields>
  void set(Fields&... fields) const {
    ((*this)(fields), ...);
  }

  void operator()(Size& size) const {
    if (size.formula() != nullptr) {
      size = size.specialized(variables);
    }
  }

  template <class T>
  void operator()(std::vector<T>& list) const {
    for (T& item : list) {
      set(item);
    }
  }

  template <class... Cases>
  void operator()(std::variant<Cases...>& choice) const {
    std::visit(*this, choice);
  }

  void operator()(ir::HostTensor& tensor) const { set(tensor.type.shape, tensor.strides); }
  void operator()(ir::Input& input) const { set(input.tensor); }
  void operator()(ir::Constant& constant) const { set(constant.value); }
  void operator()(ir::Iota& iota) const { set(iota.extent); }
  void operator()(ir::View& view) const { set(view.how); }
  void operator()(ir::Reshape& reshape) const { set(reshape.shape); }
  void operator()(ir::Expand& expand) const { set(expand.shape); }
  void operator()(ir::Slice& slice) const { set(slice.start, slice.extent, slice.step); }
  void operator()(ir::AsStrided& view) const { set(view.shape, view.strides, view.offset); }
  void operator()(ir::Store& store) const { set(store.strides); }
  void operator()(ir::Call& call) const { set(call.operand_strides, call.results); }

  // Listed one by one, so that a new operation cannot be forgotten.
  void operator()(double&) const {}
  void operator()(ir::Map&) const {}
  void operator()(ir::Permute&) const {}
  void operator()(ir::Concat&) const {}
  void operator()(ir::Reduce&) const {}
  void operator()(ir::Contract&) const {}
  void operator()(ir::Gather&) const {}
  void operator()(ir::Scatter&) const {}
};

}  // namespace

ir::Graph specialize(const ir::Graph& graph, std::span<const std::int64_t> sizes,
                     std::span<const int> alignments) {
  if (sizes.size() != graph.size_variables.size()) {
    fail("the graph has {} size variables, but {} sizes were given", graph.size_variables.size(),
         sizes.size());
  }
  expect(alignments.empty() || alignments.size() == graph.inputs().size(),
         "there is an alignment for each input");

  ir::Graph result;
  result.origins = graph.origins;
  result.outputs = graph.outputs;
  result.updates = graph.updates;
  for (const ir::Node& node : graph.nodes()) {
    ir::Operation operation = node.operation;
    SizeSetter{sizes}(operation);
    auto* input = std::get_if<ir::Input>(&operation);
    if (input != nullptr && !alignments.empty()) {
      input->alignment = alignments[result.inputs().size()];
    }
    result.add(std::move(operation), node.operands, node.origin);
  }
  ir::verify(result);
  return result;
}

}  // namespace rabbet::passes
