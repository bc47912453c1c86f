// Compiles the builder for its two kinds of value, and adds what only the public graph has.
#include "ir/builder/arrangements.h"
#include "ir/builder/composites.h"
#include "ir/builder/primitives.h"
#include "ir/text.h"
#include "ir/verify.h"

namespace rabbet {

template class BasicBuilder<ir::ValueId>;
template class BasicBuilder<Value>;

namespace {

std::vector<Value> handles(const Graph& graph, const std::vector<ir::ValueId>& ids) {
  std::vector<Value> values;
  values.reserve(ids.size());
  for (const ir::ValueId id : ids) {
    values.push_back(ir::Handles::handle(graph, id));
  }
  return values;
}

const ir::Input& input_at(const ir::Graph& graph, int index) {
  if (index < 0 || index >= std::ssize(graph.inputs())) {
    fail("there is no input {} among {}", index, graph.inputs().size());
  }
  return *graph.producer(graph.inputs()[index]).as<ir::Input>();
}

}  // namespace

DType Value::dtype() const {
  return ir::Handles::type(*this).dtype;
}

Shape Value::shape() const {
  return ir::Handles::type(*this).shape;
}

int Value::rank() const {
  return static_cast<int>(ir::Handles::type(*this).shape.size());
}

Graph::Graph() : Graph(ir::Graph()) {}

Graph::Graph(ir::Graph graph) : Graph(std::make_shared<ir::Graph>(std::move(graph))) {}

Graph::Graph(std::shared_ptr<ir::Graph> graph)
    : BasicBuilder(*graph, ir::no_origin), owned_(std::move(graph)) {}

Size Graph::size_variable(std::string name, std::int64_t example) {
  owned_->size_variables.push_back({std::move(name), example});
  return Size::variable(static_cast<int>(owned_->size_variables.size()) - 1, example);
}

std::vector<std::string> Graph::size_names() const {
  std::vector<std::string> names;
  for (const ir::SizeVariable& variable : owned_->size_variables) {
    names.push_back(variable.name);
  }
  return names;
}

std::vector<std::int64_t> Graph::example_sizes() const {
  std::vector<std::int64_t> examples;
  for (const ir::SizeVariable& variable : owned_->size_variables) {
    examples.push_back(variable.example);
  }
  return examples;
}

void Graph::set_origin(std::string op, std::string source) {
  std::vector<ir::Origin>& origins = owned_->origins;
  if (origins.empty() || origins.back().op != op || origins.back().source != source) {
    origins.push_back({std::move(op), std::move(source)});
  }
  origin_ = static_cast<int>(origins.size()) - 1;
}

void Graph::output(Value value) {
  owned_->outputs.push_back(ir::Handles::id(*this, value));
}

void Graph::update(Value input, Value value) {
  const ir::Update update{ir::Handles::id(*this, input), ir::Handles::id(*this, value)};
  ir::verify_update(*owned_, update, owned_->updates.size());
  owned_->updates.push_back(update);
}

std::vector<Value> Graph::inputs() const {
  return handles(*this, owned_->inputs());
}

std::vector<Value> Graph::outputs() const {
  return handles(*this, owned_->outputs);
}

std::string Graph::input_name(int index) const {
  return input_at(*owned_, index).name;
}

TensorSpec Graph::input_spec(int index) const {
  const ir::HostTensor& tensor = input_at(*owned_, index).tensor;
  return {tensor.type.dtype, tensor.type.shape, tensor.strides, tensor.on_host};
}

std::string Graph::to_text() const {
  return ir::to_text(*owned_);
}

Graph Graph::from_text(std::string_view text, std::string_view file_name) {
  return Graph(ir::from_text(text, file_name));
}

}  // namespace rabbet
