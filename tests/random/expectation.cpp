#include "random/expectation.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include "interpreter/interpreter.h"
#include "ir/view_chain.h"
#include "support/fail.h"

namespace rabbet::random {
namespace {

using interpreter::Tensor;
using ir::ValueId;

bool rounds(const ir::Graph& graph, const ir::Node& node, ValueId result) {
  const bool computes = node.as<ir::Map>() || node.as<ir::Reduce>() || node.as<ir::Contract>() ||
                        node.as<ir::Scatter>() || node.as<ir::Scan>();
  return computes && is_float(graph.dtype(result));
}

bool is_output(const ir::Graph& graph, ValueId value) {
  return std::ranges::any_of(graph.outputs,
                             [&](ValueId output) { return ir::base_of(graph, output) == value; });
}

ir::Graph with_rounding(const ir::Graph& graph, const std::function<bool(ValueId)>& is_stored) {
  ir::Graph rounded;
  std::vector<ValueId> values;
  for (const ir::Node& node : graph.nodes()) {
    std::vector<ValueId> operands = node.operands;
    for (ValueId& operand : operands) {
      operand = values[operand];
    }
    const std::vector<ValueId> results =
        rounded.node(rounded.add(node.operation, operands)).results;
    for (ValueId result : results) {
      values.push_back(
          rounds(rounded, node, result) && is_stored(static_cast<ValueId>(values.size()))
              ? rounded.add_value(ir::Map{MapOp::cast, rounded.dtype(result)}, {result})
              : result);
    }
  }
  for (ValueId output : graph.outputs) {
    rounded.outputs.push_back(values[output]);
  }
  for (const ir::Update& update : graph.updates) {
    rounded.updates.push_back({values[update.input], values[update.value]});
  }
  return rounded;
}

std::vector<Tensor> run(const ir::Graph& graph, const std::vector<Tensor>& inputs) {
  interpreter::Results results = interpreter::interpret(graph, inputs);
  results.outputs.insert(results.outputs.end(), results.inputs.begin(), results.inputs.end());
  return std::move(results.outputs);
}

double epsilon(DType dtype) {
  return dtype == DType::bf16 ? 0x1p-8 : dtype == DType::f16 ? 0x1p-11 : 0x1p-24;
}

// Of the least precise float that the graph computes in. Values in f8 come only from casts.
double coarsest_epsilon(const ir::Graph& graph) {
  double coarsest = 0;
  for (ValueId value = 0; value < graph.value_count(); ++value) {
    coarsest = std::max(coarsest, epsilon(graph.dtype(value)));
  }
  return coarsest;
}

double tolerance(const Tensor& precise, const Tensor& rounded, double epsilon) {
  double scale = 1;
  double deviation = 0;
  for (std::size_t i = 0; i < precise.floats.size(); ++i) {
    if (std::isfinite(precise.floats[i]) && std::isfinite(rounded.floats[i])) {
      scale = std::max(scale, std::abs(precise.floats[i]));
      deviation = std::max(deviation, std::abs(precise.floats[i] - rounded.floats[i]));
    }
  }
  // A small tensor can be lucky in its rounding, so an inexact one always gets two steps.
  return 4 * deviation + scale * (2e-5 + (deviation > 0 ? 2 * epsilon : 0));
}

bool agree(double expected, double actual, double tolerance) {
  return expected == actual || (std::isnan(expected) && std::isnan(actual)) ||
         std::abs(expected - actual) <= tolerance;
}

}  // namespace

Expectation::Expectation(const ir::Graph& graph, const std::vector<Tensor>& inputs)
    : tensors_(run(graph, inputs)) {
  const std::vector<Tensor> all_rounded =
      run(with_rounding(graph, [](ValueId /*value*/) { return true; }), inputs);
  // Errors that cancel when all is rounded, as in x - mean(x), do not if only the mean is stored.
  const std::vector<Tensor> outputs_rounded =
      run(with_rounding(graph, [&](ValueId value) { return is_output(graph, value); }), inputs);
  const double coarsest = coarsest_epsilon(graph);
  for (std::size_t t = 0; t < tensors_.size(); ++t) {
    tolerances_.push_back(std::max(tolerance(tensors_[t], all_rounded[t], coarsest),
                                   tolerance(tensors_[t], outputs_rounded[t], coarsest)));
  }
}

void Expectation::check(const std::vector<Tensor>& actual) const {
  for (std::size_t t = 0; t < tensors_.size(); ++t) {
    const Tensor& expected = tensors_[t];
    if (expected.dtype != actual.at(t).dtype || expected.shape != actual[t].shape) {
      fail("tensor {} has the wrong type", t);
    }
    for (std::int64_t i = 0; i < expected.count(); ++i) {
      const double allowed = is_float(expected.dtype) ? tolerances_[t] : 0;
      if (!agree(expected.as_double(i), actual[t].as_double(i), allowed)) {
        fail("element {} of tensor {} is {}, but should be within {:.3g} of {}", i, t,
             actual[t].as_double(i), allowed, expected.as_double(i));
      }
    }
  }
}

}  // namespace rabbet::random
