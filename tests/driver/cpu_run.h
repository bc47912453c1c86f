// Runs a plan on CPU memory, in a cache folder of the test's own.
#pragma once

#include <gtest/gtest.h>

#include <cmath>
#include <cstdlib>
#include <vector>

#include "interpreter/interpreter.h"
#include "ir/layout.h"
#include "rabbet/compile.h"
#include "support/environment.h"
#include "support/files.h"

namespace rabbet::test {

using interpreter::Tensor;

// Points RABBET_CACHE_DIR at a new folder while it lives.
class FreshCache {
 public:
  FreshCache() { setenv("RABBET_CACHE_DIR", path().c_str(), 1); }
  FreshCache(const FreshCache&) = delete;
  FreshCache& operator=(const FreshCache&) = delete;
  ~FreshCache() { setenv("RABBET_CACHE_DIR", previous_.c_str(), 1); }

  const std::filesystem::path& path() const { return folder_.path(); }

 private:
  std::filesystem::path previous_ = environment::cache_folder();
  TemporaryFolder folder_;
};

class CpuMemory {
 public:
  void* allocate(std::int64_t bytes) {
    return blocks_.emplace_back(bytes / sizeof(Line) + 1).data();
  }

  void* allocate(DType dtype, const Shape& shape, const Strides& strides) {
    return allocate(ir::span({shape, strides, 0}).value() * byte_size(dtype));
  }

  void* allocate(const TensorPlace& place) {
    return allocate(place.dtype, {place.shape.begin(), place.shape.end()},
                    {place.strides.begin(), place.strides.end()});
  }

 private:
  struct alignas(256) Line {
    std::byte first;
  };
  std::vector<std::vector<Line>> blocks_;
};

// The plan has no calls, and is for the sizes that the graph has now.
inline std::vector<Tensor> run(const Executable& plan, const ir::Graph& graph,
                               const std::vector<Tensor>& tensors) {
  CpuMemory memory;
  std::vector<void*> inputs;
  for (const ir::ValueId input : graph.inputs()) {
    const ir::HostTensor& host = graph.producer(input).as<ir::Input>()->tensor;
    void* const address = memory.allocate(host.type.dtype, host.type.shape, host.strides);
    interpreter::write_tensor(tensors[inputs.size()], address,
                              interpreter::values_of(host.strides));
    inputs.push_back(address);
  }
  // Each is null until the plan asks for it.
  std::vector<void*> allocations(plan.allocations().size());
  plan.run({.inputs = inputs,
            .allocations = allocations,
            .arena = memory.allocate(plan.arena_bytes()),
            .allocate = [&](int index) {
              allocations[index] = memory.allocate(plan.allocations()[index]);
            }});

  std::vector<Tensor> outputs;
  for (const TensorPlace& place : plan.outputs()) {
    void* base = (place.memory == TensorPlace::Memory::input ? inputs : allocations)[place.index];
    outputs.push_back(
        interpreter::read_tensor(static_cast<char*>(base) + place.offset * byte_size(place.dtype),
                                 place.dtype, place.shape, place.strides));
  }
  return outputs;
}

// For fp32 graphs with short sums.
inline void expect_right(const Executable& plan, const ir::Graph& graph) {
  const std::vector<Tensor> inputs = interpreter::random_inputs(graph, 1);
  const std::vector<Tensor> expected = interpreter::interpret(graph, inputs).outputs;
  const std::vector<Tensor> actual = run(plan, graph, inputs);
  for (std::size_t output = 0; output < expected.size(); ++output) {
    ASSERT_EQ(actual[output].shape, expected[output].shape);
    for (std::int64_t element = 0; element < expected[output].count(); ++element) {
      const double right = expected[output].as_double(element);
      ASSERT_NEAR(actual[output].as_double(element), right, 1e-5 * (1 + std::abs(right)))
          << "output " << output << ", element " << element;
    }
  }
}

}  // namespace rabbet::test
