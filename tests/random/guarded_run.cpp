#include "random/guarded_run.h"

#include <algorithm>
#include <memory>
#include <set>

#include "ir/layout.h"
#include "support/fail.h"

namespace rabbet::random {
namespace {

using interpreter::Tensor;
using Bytes = std::vector<unsigned char>;

constexpr std::size_t margin = 256;
constexpr unsigned char poison = 0xff;  // a NaN in every float dtype

class GuardedTensor {
 public:
  GuardedTensor(const runtime::Device& device, TensorPlace place, int alignment)
      : device_(&device), place_(std::move(place)), start_(margin + alignment % 16) {
    const Shape shape(place_.shape.begin(), place_.shape.end());
    const Strides strides(place_.strides.begin(), place_.strides.end());
    const Size elements = ir::span({shape, strides, 0});
    image_.assign(start_ + elements.value() * byte_size(place_.dtype) + margin, poison);
    memory_ = device.allocate(image_.size());
    device.fill(memory_.get(), poison, image_.size(), nullptr);
  }

  void* address() const { return static_cast<unsigned char*>(memory_.get()) + start_; }
  const TensorPlace& place() const { return place_; }

  void upload(const Tensor& tensor) {
    interpreter::write_tensor(tensor, image_.data() + start_, place_.strides);
    device_->upload(memory_.get(), image_.data(), image_.size(), nullptr);
  }

  // Takes the bytes that `other` has now, unless either has gaps between its elements.
  bool take_bytes_of(const GuardedTensor& other) {
    if (!is_dense() || !other.is_dense()) {
      return false;
    }
    device_->download(image_.data() + start_, other.address(), bytes(), nullptr);
    device_->upload(memory_.get(), image_.data(), image_.size(), nullptr);
    return true;
  }

  void download() {
    device_->download(image_.data(), memory_.get(), image_.size(), nullptr);
    const Tensor zeros = Tensor::zeros(place_.dtype, place_.shape);
    Bytes expected(image_.size(), poison);
    Bytes actual = image_;
    interpreter::write_tensor(zeros, expected.data() + start_, place_.strides);
    interpreter::write_tensor(zeros, actual.data() + start_, place_.strides);
    const auto stray = std::ranges::mismatch(actual, expected).in1;
    if (stray != actual.end()) {
      fail("a kernel wrote to byte {} of a tensor, which belongs to none of its elements",
           stray - actual.begin() - static_cast<std::ptrdiff_t>(start_));
    }
  }

  Tensor read(const TensorPlace& view) const {
    return interpreter::read_tensor(image_.data() + start_ + view.offset * byte_size(view.dtype),
                                    view.dtype, view.shape, view.strides);
  }

 private:
  std::size_t bytes() const { return image_.size() - start_ - margin; }

  bool is_dense() const {
    const Size elements = element_count(Shape(place_.shape.begin(), place_.shape.end()));
    return static_cast<std::size_t>(elements.value() * byte_size(place_.dtype)) == bytes();
  }

  const runtime::Device* device_;
  TensorPlace place_;
  std::size_t start_;
  Bytes image_;
  std::shared_ptr<void> memory_;
};

TensorPlace place_of(const ir::HostTensor& tensor) {
  return {.dtype = tensor.type.dtype,
          .shape = interpreter::values_of(tensor.type.shape),
          .strides = interpreter::values_of(tensor.strides)};
}

}  // namespace

std::vector<Tensor> run_guarded(const Executable& plan, const ir::Graph& graph,
                                const std::vector<Tensor>& inputs, const runtime::Device& device,
                                int threads) {
  std::vector<GuardedTensor> tensors;  // the inputs, the allocations and the arena
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const ir::Input& input = *graph.producer(graph.inputs()[i]).as<ir::Input>();
    tensors.emplace_back(device, place_of(input.tensor), input.alignment).upload(inputs[i]);
  }
  for (const TensorPlace& allocation : plan.allocations()) {
    tensors.emplace_back(device, allocation, 16);
  }
  tensors.emplace_back(device, place_of({{DType::u8, {plan.arena_bytes()}}, {1}}), 16);

  std::vector<void*> addresses(tensors.size());
  std::ranges::transform(tensors, addresses.begin(), &GuardedTensor::address);
  const std::span<void* const> all = addresses;
  // The input moves into the allocation, so that it can still be checked afterwards.
  std::set<std::size_t> paired;
  const auto accept_offer = [&](int allocation, int input) {
    const std::size_t shared = inputs.size() + allocation;
    if (!paired.contains(shared) && !paired.contains(input) &&
        tensors[shared].take_bytes_of(tensors[input])) {
      addresses[input] = addresses[shared];
      paired.insert(shared);
      paired.insert(input);
    }
  };
  plan.run({.inputs = all.first(inputs.size()),
            .allocations = all.subspan(inputs.size(), plan.allocations().size()),
            .arena = all.back(),
            .threads = threads,
            .offer_input = accept_offer});
  std::ranges::for_each(tensors, &GuardedTensor::download);

  std::vector<Tensor> results;
  for (const TensorPlace& output : plan.outputs()) {
    const bool is_input = output.memory == TensorPlace::Memory::input;
    results.push_back(tensors[(is_input ? 0 : inputs.size()) + output.index].read(output));
  }
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    results.push_back(tensors[i].read(tensors[i].place()));
  }
  return results;
}

}  // namespace rabbet::random
