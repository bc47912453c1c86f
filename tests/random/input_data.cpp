#include "random/input_data.h"

#include <cmath>
#include <random>

namespace rabbet::random {
namespace {

interpreter::Tensor data_for(const ir::Input& input) {
  const ir::Type& type = input.tensor.type;
  auto tensor = interpreter::Tensor::zeros(type.dtype, interpreter::values_of(type.shape));
  std::seed_seq seed(input.name.begin(), input.name.end());
  std::mt19937_64 bits(seed);
  for (double& number : tensor.floats) {
    number = static_cast<double>(bits() % (2 * largest_input + 1)) - largest_input;
  }
  for (std::int64_t& number : tensor.integers) {
    number = static_cast<std::int64_t>(bits() % (byte_size(type.dtype) > 1 ? 1000 : 2));
  }
  if (input.name.starts_with(any_byte_prefix)) {
    for (std::int64_t& number : tensor.integers) {
      number = static_cast<std::int64_t>(bits() % 256) - (type.dtype == DType::i8 ? 128 : 0);
    }
  }
  if (input.name.starts_with(wild_prefix) && tensor.floats.size() > 3) {
    for (double special : {NAN, INFINITY, -INFINITY}) {
      if (bits() % 3 != 0) {
        tensor.floats[bits() % tensor.floats.size()] = special;
      }
    }
  }
  return tensor;
}

}  // namespace

std::vector<interpreter::Tensor> input_data(const ir::Graph& graph) {
  std::vector<interpreter::Tensor> tensors;
  for (ir::ValueId input : graph.inputs()) {
    tensors.push_back(data_for(*graph.producer(input).as<ir::Input>()));
  }
  return tensors;
}

}  // namespace rabbet::random
