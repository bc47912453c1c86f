#include "ir/verify.h"

#include "ir/inference.h"
#include "support/fail.h"

namespace rabbet::ir {
namespace {

void check_exists(const Graph& graph, ValueId value, const char* user) {
  if (value < 0 || value >= graph.value_count()) {
    fail("{}: there is no value {}", user, value);
  }
}

}  // namespace

void verify_update(const Graph& graph, const Update& update, std::size_t earlier_updates) {
  check_exists(graph, update.input, "update");
  check_exists(graph, update.value, "update");
  const Node& target = graph.producer(update.input);
  const auto* input = target.as<Input>();
  if (input == nullptr) {
    fail("update: only an input can be updated, but this value comes from {}",
         name_of(target.operation));
  }
  if (graph.type(update.value) != input->tensor.type) {
    fail("update: the input {} is {} but its new value is {}", input->name,
         to_string(input->tensor.type), to_string(graph.type(update.value)));
  }
  for (std::size_t i = 0; i < earlier_updates; ++i) {
    if (graph.updates[i].input == update.input) {
      fail("update: the input {} is updated twice", input->name);
    }
  }
}

void verify(const Graph& graph) {
  for (const ValueId output : graph.outputs) {
    check_exists(graph, output, "output");
  }
  for (std::size_t i = 0; i < graph.updates.size(); ++i) {
    verify_update(graph, graph.updates[i], i);
  }
  if (graph.origins.empty()) {
    return;  // A region's nodes keep their numbers in the table of the whole graph.
  }
  for (const Node& node : graph.nodes()) {
    if (node.origin < no_origin || node.origin >= std::ssize(graph.origins)) {
      fail("{}: there is no origin {}", name_of(node.operation), node.origin);
    }
  }
}

}  // namespace rabbet::ir
