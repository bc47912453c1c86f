#include "model.h"

#include <gtest/gtest.h>

#include <cmath>

#include "interpreter/interpreter.h"
#include "package/safetensors.h"
#include "passes/specialize.h"

namespace rabbet::test {
namespace {

constexpr std::int64_t vocabulary = 20;

std::vector<std::int64_t> strides_for(const std::vector<std::int64_t>& shape) {
  return interpreter::values_of(contiguous_strides({shape.begin(), shape.end()}));
}

Tensor random_tensor(DType dtype, const Shape& shape, std::uint64_t seed) {
  const interpreter::Tensor values =
      interpreter::random_tensor({{dtype, shape}, contiguous_strides(shape)}, seed, vocabulary);
  const auto bytes =
      std::make_shared<std::vector<std::byte>>(package::bytes_of(dtype, values.shape));
  interpreter::write_tensor(values, bytes->data(), strides_for(values.shape));
  return {dtype, values.shape, {bytes, bytes->data()}};
}

interpreter::Tensor read(const Tensor& tensor) {
  return interpreter::read_tensor(tensor.data.get(), tensor.dtype, tensor.shape,
                                  strides_for(tensor.shape));
}

}  // namespace

PackageInterface Model::interface() const {
  PackageInterface interface { sizes };
  for (int i = 0; i < input_count; ++i) {
    const TensorSpec spec = graph.input_spec(i);
    interface.inputs.push_back({graph.input_name(i), spec.dtype, spec.shape});
  }
  for (std::size_t i = 0; i < graph.outputs().size(); ++i) {
    interface.output_names.push_back(std::to_string(i));
  }
  return interface;
}

ExportedGraph Model::exported() const {
  ExportedGraph result{graph};
  for (int i = 0; i < std::ssize(graph.inputs()); ++i) {
    result.inputs.push_back(graph.input_name(i));
  }
  for (int i = 0; i < std::ssize(sizes); ++i) {
    result.variables.push_back(Size::variable(i, sizes[i].most));
  }
  return result;
}

Tensors Model::weights() const {
  Tensors tensors;
  for (int i = input_count; i < std::ssize(graph.inputs()); ++i) {
    const TensorSpec spec = graph.input_spec(i);
    tensors[graph.input_name(i)] = random_tensor(spec.dtype, spec.shape, i);
  }
  return tensors;
}

void Model::write(const std::filesystem::path& path, const Options& options,
                  const Host& host) const {
  Exporter exporter(interface(), options, host);
  exporter.add(exported());
  exporter.write(path, weights());
}

Tensors Model::inputs_at(const std::vector<std::int64_t>& at) const {
  Tensors tensors;
  for (int i = 0; i < input_count; ++i) {
    TensorSpec spec = graph.input_spec(i);
    for (Size& extent : spec.shape) {
      extent = extent.specialized(at);
    }
    tensors[graph.input_name(i)] = random_tensor(spec.dtype, spec.shape, i);
  }
  return tensors;
}

void Model::check(const Package& package, const Tensors& weights,
                  const std::vector<std::int64_t>& at, double tolerance, const Host& host) const {
  SCOPED_TRACE(testing::PrintToString(at));
  const Tensors inputs = inputs_at(at);
  std::vector<interpreter::Tensor> operands;
  for (int i = 0; i < std::ssize(graph.inputs()); ++i) {
    operands.push_back(read((i < input_count ? inputs : weights).at(graph.input_name(i))));
  }
  const std::vector<interpreter::Tensor> wanted =
      interpreter::interpret(passes::specialize(graph.ir(), at), operands).outputs;
  const Tensors outputs = package.run(inputs, host);
  for (std::size_t output = 0; output < wanted.size(); ++output) {
    const interpreter::Tensor got = read(outputs.at(std::to_string(output)));
    ASSERT_EQ(got.shape, wanted[output].shape);
    double largest = 0;
    for (std::int64_t i = 0; i < got.count(); ++i) {
      largest = std::max(largest, std::abs(wanted[output].as_double(i)));
    }
    for (std::int64_t i = 0; i < got.count(); ++i) {
      ASSERT_NEAR(got.as_double(i), wanted[output].as_double(i), tolerance * largest)
          << "element " << i << " of output " << output;
    }
  }
}

void add_decoder(Model& model, DType dtype, const Size& batch, const Size& length) {
  constexpr std::int64_t heads = 2;
  constexpr std::int64_t head = 8;
  constexpr std::int64_t width = heads * head;
  Graph& g = model.graph;
  const Value tokens = g.input("tokens", DType::i64, {batch, length});
  g.set_origin("embedding", "model.py:7 in forward");
  const Value embedded = g.take(g.input("table", dtype, {vocabulary, width}), 0, tokens);
  g.set_origin("", "");
  const Value x = g.layer_norm(embedded).result;
  const auto project = [&](const char* name) {
    const Value product = g.linear(x, g.input(name, dtype, {width, width}));
    return g.permute(g.reshape(product, {batch, length, heads, head}), {0, 2, 1, 3});
  };
  const Value query = project("query");
  const Value key = project("key");
  const Value value = project("value");
  const Value products = g.matmul(query, g.transpose(key), DType::f32);
  const Value scores = g.mul(products, g.constant_like(products, 0.05));
  const Value is_past = g.map(MapOp::le, {g.iota(length), g.unsqueeze(g.iota(length), 1)});
  const Value masked = g.select(is_past, scores, g.constant_like(scores, -INFINITY));
  const Value mixed = g.matmul(g.cast(g.softmax(masked), dtype), value);
  const Value joined = g.reshape(g.permute(mixed, {0, 2, 1, 3}), {batch, length, width});
  const Value hidden = g.gelu(g.matmul(joined, g.input("up", dtype, {width, 24})));
  model.output(hidden);
  model.output(g.sum(g.widen(hidden), {1}));
}

}  // namespace rabbet::test
