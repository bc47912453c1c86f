#include "interpreter/interpreter.h"

#include <numeric>

#include "interpreter/arithmetic.h"
#include "interpreter/scalars.h"
#include "ir/inference.h"
#include "ir/own_memory.h"
#include "ir/products.h"
#include "ir/scalar_operations.h"
#include "support/fail.h"

namespace rabbet::interpreter {
namespace {

using Offsets = std::vector<std::int64_t>;

Offsets places_in(const ir::Layout& layout) {
  Offsets places = offsets_of(values_of(layout.shape), values_of(layout.strides));
  for (std::int64_t& place : places) {
    place += layout.offset.value();
  }
  return places;
}

void check_fits(const Tensor& tensor, const ir::Type& type, const std::string& what) {
  const ir::Type given{tensor.dtype, {tensor.shape.begin(), tensor.shape.end()}};
  if (given != type) {
    fail("{} must be {}, but is {}", what, ir::to_string(type), ir::to_string(given));
  }
  const std::size_t held = is_float(type.dtype) ? tensor.floats.size() : tensor.integers.size();
  if (static_cast<std::int64_t>(held) != tensor.count()) {
    fail("{} is {}, but holds {} elements", what, ir::to_string(type), held);
  }
}

// Fills in one node's results, which start as zeros.
class NodeEvaluator {
 public:
  NodeEvaluator(const ir::Graph& graph, const ir::Node& node, std::vector<Tensor>& values,
                const CallHandler& handler)
      : graph_(graph), node_(node), values_(values), handler_(handler) {}

  void operator()(const ir::Input& /*input*/) const {}

  void operator()(const ir::Constant& constant) const {
    if (const double* number = std::get_if<double>(&constant.value)) {
      result().floats[0] = round_to(compute_type(constant.dtype), *number);
    } else {
      result().integers[0] = ir::wrap_to(constant.dtype, std::get<Size>(constant.value).value());
    }
  }

  void operator()(const ir::Iota& /*iota*/) const {
    std::iota(result().integers.begin(), result().integers.end(), std::int64_t{0});
  }

  void operator()(const ir::Map& map) const {
    std::vector<const Tensor*> operands;
    for (const ir::ValueId operand : node_.operands) {
      operands.push_back(&values_[operand]);
    }
    result() = evaluate_map(map, operands);
  }

  void operator()(const ir::View& view) const {
    const ir::Layout dense = ir::contiguous_layout(graph_.shape(node_.operands[0]));
    const std::optional<ir::Layout> viewed = ir::apply_view(dense, view);
    if (!viewed) {
      internal_error("strides describe every view of a contiguous tensor");
    }
    Offsets elements = places_in(*viewed);
    if (node_.as_view<ir::AsStrided>() != nullptr) {
      find_elements_at(elements);
    }
    read_elements(elements);
  }

  void operator()(const ir::Store& /*store*/) const { result() = operand(0); }

  void operator()(const ir::Concat& concat) const {
    ir::Layout part = ir::contiguous_layout(graph_.shape(node_.results[0]));
    for (const ir::ValueId piece : node_.operands) {
      part.shape = graph_.shape(piece);
      const Offsets places = places_in(part);
      for (std::int64_t i = 0; i < std::ssize(places); ++i) {
        result().copy_element(places[i], values_[piece], i);
      }
      part.offset =
          part.offset.value() + part.shape[concat.axis].value() * part.strides[concat.axis].value();
    }
  }

  void operator()(const ir::Reduce& reduce) const { evaluate_reduce(reduce, operand(0), result()); }

  void operator()(const ir::Scan& scan) const { evaluate_scan(scan, operand(0), result()); }

  void operator()(const ir::Argsort& sort) const { evaluate_argsort(sort, operand(0), result()); }

  void operator()(const ir::Contract& contract) const {
    for (std::size_t i = 0; i < node_.results.size(); ++i) {
      if (contract.scaled) {
        const std::vector<ir::ValueId> scales = ir::scales_of(node_, i);
        evaluate_product(scaled_by_blocks(operand(0), values_[scales.front()], 2),
                         scaled_by_blocks(operand(i + 1), values_[scales.back()], 1), result(i));
      } else if (contract.segmented != Segmented::none) {
        evaluate_segments(contract.segmented, operand(0), operand(i + 1),
                          operand(node_.operands.size() - 1), result(i));
      } else {
        evaluate_product(operand(0), operand(i + 1), result(i));
      }
    }
  }

  void operator()(const ir::Gather& gather) const {
    read_elements(indexed_elements(gather.follows, 1));
  }

  void operator()(const ir::Windows& windows) const {
    evaluate_windows(windows, operand(0), result());
  }

  void operator()(const ir::Scatter& scatter) const {
    result() = operand(0);
    const MapOp combine = ir::combining_op(scatter.kind, result().dtype);
    const Offsets elements = indexed_elements(scatter.follows, 2);
    for (std::int64_t i = 0; i < std::ssize(elements); ++i) {
      if (scatter.accumulate) {
        combine_element(combine, result(), elements[i], operand(1), i);
      } else {
        result().copy_element(elements[i], operand(1), i);
      }
    }
  }

  void operator()(const ir::Call& call) const {
    if (!handler_) {
      fail("the interpreter cannot run {}, which is left to the host", call.name);
    }
    std::vector<Tensor> operands;
    for (const ir::ValueId operand : node_.operands) {
      operands.push_back(values_[operand]);
    }
    std::vector<Tensor> results = handler_(call, operands);
    if (results.size() != call.results.size()) {
      fail("{} gave {} results instead of {}", call.name, results.size(), call.results.size());
    }
    for (std::size_t i = 0; i < results.size(); ++i) {
      check_fits(results[i], call.results[i].type, fmt::format("result {} of {}", i, call.name));
      result(i) = std::move(results[i]);
    }
  }

 private:
  const Tensor& operand(std::size_t i) const { return values_[node_.operands[i]]; }
  Tensor& result(std::size_t i = 0) const { return values_[node_.results[i]]; }

  void read_elements(const Offsets& elements) const {
    for (std::int64_t i = 0; i < std::ssize(elements); ++i) {
      result().copy_element(i, operand(0), elements[i]);
    }
  }

  // Replaces places in the operand's memory with the elements that lie there.
  void find_elements_at(Offsets& places) const {
    const std::optional<ir::Layout> memory = ir::own_layout(graph_, node_.operands[0]);
    if (!memory) {
      internal_error("as_strided reads a value that has no memory");
    }
    Offsets element_at(ir::span(*memory).value(), -1);
    std::int64_t element = 0;
    for (const std::int64_t place : places_in(*memory)) {
      element_at[place] = element++;
    }
    for (std::int64_t& place : places) {
      if (element_at[place] < 0) {
        fail(
            "as_strided: offset {} lies between the operand's elements, where the interpreter "
            "knows no value",
            place);
      }
      place = element_at[place];
    }
  }

  // The elements of the base that a gather reads or a scatter writes.
  Offsets indexed_elements(const std::vector<int>& follows, std::size_t next_index) const {
    const Tensor& base = operand(0);
    const Offsets base_strides = values_of(contiguous_strides(graph_.shape(node_.operands[0])));
    Offsets strides(operand(1).shape.size(), 0);
    for (std::size_t axis = 0; axis < follows.size(); ++axis) {
      if (follows[axis] != ir::indexed_axis) {
        strides[follows[axis]] += base_strides[axis];
      }
    }
    Offsets elements = offsets_of(operand(1).shape, strides);
    for (std::size_t axis = 0; axis < follows.size(); ++axis) {
      if (follows[axis] != ir::indexed_axis) {
        continue;
      }
      const Offsets& indices = operand(next_index++).integers;
      for (std::size_t i = 0; i < elements.size(); ++i) {
        elements[i] += base_strides[axis] * ir::apply_to_integers(MapOp::checked_index, DType::i64,
                                                                  indices[i], base.shape[axis]);
      }
    }
    return elements;
  }

  const ir::Graph& graph_;
  const ir::Node& node_;
  std::vector<Tensor>& values_;
  const CallHandler& handler_;
};

// How often each value is read. Whatever the caller gets back counts as read once more.
std::vector<int> read_counts(const ir::Graph& graph) {
  std::vector<int> counts(graph.value_count(), 0);
  const auto count = [&](const std::vector<ir::ValueId>& values) {
    for (const ir::ValueId value : values) {
      ++counts[value];
    }
  };
  for (const ir::Node& node : graph.nodes()) {
    count(node.operands);
  }
  for (const ir::Update& update : graph.updates) {
    count({update.value});
  }
  count(graph.inputs());
  count(graph.outputs);
  return counts;
}

}  // namespace

Results interpret(const ir::Graph& graph, std::vector<Tensor> inputs, const CallHandler& handler) {
  if (inputs.size() != graph.inputs().size()) {
    fail("the graph has {} inputs, but {} were given", graph.inputs().size(), inputs.size());
  }
  std::vector<Tensor> values(graph.value_count());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    check_fits(inputs[i], graph.type(graph.inputs()[i]), fmt::format("input {}", i));
    values[graph.inputs()[i]] = std::move(inputs[i]);
  }

  std::vector<int> reads_left = read_counts(graph);
  for (const ir::Node& node : graph.nodes()) {
    for (const ir::ValueId result : node.results) {
      if (node.as<ir::Input>() == nullptr) {
        values[result] = Tensor::zeros(graph.dtype(result), values_of(graph.shape(result)));
      }
    }
    std::visit(NodeEvaluator(graph, node, values, handler), node.operation);
    for (const ir::ValueId operand : node.operands) {
      if (--reads_left[operand] == 0) {
        values[operand] = {};
      }
    }
  }

  Results results;
  for (const ir::ValueId output : graph.outputs) {
    results.outputs.push_back(values[output]);
  }
  for (const ir::ValueId input : graph.inputs()) {
    ir::ValueId latest = input;
    for (const ir::Update& update : graph.updates) {
      latest = update.input == input ? update.value : latest;
    }
    results.inputs.push_back(values[latest]);
  }
  return results;
}

std::vector<Tensor> random_inputs(const ir::Graph& graph, std::uint64_t seed,
                                  std::int64_t integer_limit) {
  std::vector<Tensor> inputs;
  for (const ir::ValueId input : graph.inputs()) {
    const ir::HostTensor& tensor = graph.producer(input).as<ir::Input>()->tensor;
    inputs.push_back(random_tensor(tensor, (seed << 20) + inputs.size(), integer_limit));
  }
  return inputs;
}

}  // namespace rabbet::interpreter
