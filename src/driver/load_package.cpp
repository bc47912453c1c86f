// A loaded package: its kernels and weights on a device, and the plans for the sizes seen so far.
#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <mutex>

#include "driver/registry.h"
#include "package/input_shapes.h"
#include "package/instantiate.h"
#include "package/package_file.h"
#include "rabbet/package.h"
#include "support/fail.h"
#include "support/recent_map.h"

namespace rabbet {
namespace {

constexpr std::size_t plans_kept = 256;
constexpr std::uintptr_t tensor_alignment = 16;

bool is_aligned(const Tensor& tensor) {
  return std::bit_cast<std::uintptr_t>(tensor.data.get()) % tensor_alignment == 0;
}

std::size_t bytes_of(const Tensor& tensor) {
  return package::bytes_of(tensor.dtype, tensor.shape);
}

std::unique_ptr<target::Target> target_for(const package::Index& index,
                                           const LoadOptions& options) {
  if (!index.processor.empty() && index.processor != package::this_processor()) {
    fail("its kernels are for {}, and this machine is {}", index.processor,
         package::this_processor());
  }
  const target::TargetOptions target_options{.device_index = options.device_index,
                                             .library_folders = options.library_folders,
                                             .for_package = true};
  std::unique_ptr<target::Target> target = driver::make_target(index.target, target_options);
  if (target->device() == nullptr) {
    // Without an architecture a target asks for its device, and throws with what is wrong.
    const std::string family = index.target.substr(0, index.target.find(':'));
    fail("GPU {} is {}", options.device_index,
         driver::make_target(family, target_options)->architecture());
  }
  return target;
}

// Keeps the arenas of finished runs, since fresh memory is slow to get and to touch.
class ArenaPool {
 public:
  struct Arena {
    std::shared_ptr<void> memory;
    std::int64_t bytes = 0;
  };

  Arena take(std::int64_t bytes, const runtime::Device& device) {
    Arena arena;
    if (const std::lock_guard lock(mutex_); !idle_.empty()) {
      arena = std::move(idle_.back());
      idle_.pop_back();
    }
    if (arena.bytes < bytes) {
      arena.memory.reset();
      arena = {device.allocate(bytes), bytes};
    }
    return arena;
  }

  void give_back(Arena arena) {
    const std::lock_guard lock(mutex_);
    idle_.push_back(std::move(arena));
  }

 private:
  std::mutex mutex_;
  std::vector<Arena> idle_;
};

struct SizedPlan {
  runtime::Plan plan;
  std::vector<std::vector<std::int64_t>> input_shapes;
};

}  // namespace

class Package::State {
 public:
  State(const std::filesystem::path& path, const LoadOptions& options)
      : file(path), inputs(package::describe_inputs(file.index())) {
    try {
      target_ = target_for(file.index(), options);
      open_kernels();
    } catch (const Error& error) {
      fail("{} is a package for {}, which cannot run here: {}", path.native(), file.index().target,
           error.what());
    }
    place_weights();
  }

  const runtime::Device& device() const { return *target_->device(); }
  bool is_on_gpu() const { return !device().is_synchronous(); }

  std::shared_ptr<const SizedPlan> plan_for(const Tensors& given) {
    const std::vector<std::int64_t> sizes = package::sizes_of(given, file.index(), inputs);
    const std::string key = fmt::format("{}", fmt::join(sizes, " "));
    std::shared_ptr<const SizedPlan> sized = plans_.find(key);
    if (!sized) {
      sized = make_plan(sizes);
      plans_.insert(key, sized);
    }
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      package::check_shape(inputs[i].name, given.at(inputs[i].name), sized->input_shapes[i]);
    }
    return sized;
  }

  void check_device(const std::string& name, const Tensor& tensor) const {
    if (tensor.on_gpu != is_on_gpu()) {
      fail("'{}' is {}, but the package is for {}", name,
           tensor.on_gpu ? "on a GPU" : "in the host's memory", file.index().target);
    }
  }

  void* address_of(const std::string& name, const Tensor& tensor) const {
    check_device(name, tensor);
    if ((tensor.data == nullptr && bytes_of(tensor) > 0) || !is_aligned(tensor)) {
      fail("'{}' has no data, or data that is not aligned to {} bytes", name, tensor_alignment);
    }
    return tensor.data.get();
  }

  void run(const runtime::Plan& plan, std::vector<void*> addresses, std::span<void* const> outputs,
           const Host& host) {
    addresses.insert(addresses.end(), weights_.begin(), weights_.end());
    RunArguments arguments{addresses, outputs, nullptr, host.stream, host.threads};
    if (is_on_gpu() && host.allocate) {
      const std::shared_ptr<void> arena = host.allocate(plan.arena_bytes());
      arguments.arena = arena.get();
      plan.run(arguments);
      return;
    }
    ArenaPool::Arena arena = arenas_.take(plan.arena_bytes(), device());
    arguments.arena = arena.memory.get();
    plan.run(arguments);
    device().synchronize(host.stream);
    arenas_.give_back(std::move(arena));
  }

  const package::PackageFile file;
  const std::vector<PackageInput> inputs;

 private:
  void open_kernels() {
    std::vector<target::Code> codes;
    for (const std::string& entry : file.index().kernel_entries) {
      codes.push_back({entry, file.kernel(static_cast<int>(codes.size()))});
    }
    kernels_ = target_->open(codes);
  }

  // The CPU reads them where they are mapped. A GPU gets them in one block.
  void place_weights() {
    constexpr std::size_t gpu_alignment = 256;
    const std::vector<package::Weight>& weights = file.index().weights;
    std::vector<std::size_t> offsets{0};
    for (const package::Weight& weight : weights) {
      const std::string_view bytes = file.bytes_of(weight.name);
      weights_.push_back(const_cast<char*>(bytes.data()));
      offsets.push_back(offsets.back() + bytes.size() + -bytes.size() % gpu_alignment);
    }
    if (!is_on_gpu()) {
      return;
    }
    gpu_weights_ = device().allocate(offsets.back());
    for (std::size_t i = 0; i < weights.size(); ++i) {
      const std::string_view bytes = file.bytes_of(weights[i].name);
      if (!weights[i].on_host && !bytes.empty()) {
        weights_[i] = static_cast<char*>(gpu_weights_.get()) + offsets[i];
        device().upload(weights_[i], bytes.data(), bytes.size(), nullptr);
      }
    }
  }

  package::Instance instantiate(const package::Values& values) {
    const auto& conditions = file.index().schedule_conditions;
    const auto holds = [&](const auto& own) { return package::all_hold(own, values); };
    const auto number =
        static_cast<int>(std::ranges::find_if(conditions, holds) - conditions.begin());
    expect(number < std::ssize(conditions), "a package has a schedule at all its sizes");

    const std::lock_guard lock(decoding_);
    if (!schedules_.contains(number)) {
      schedules_.emplace(number, file.schedule(number));
    }
    const auto region_at = [&](int region) -> const package::Region& {
      if (!regions_.contains(region)) {
        regions_.emplace(region, file.region(region));
      }
      return regions_.at(region);
    };
    return package::instantiate(file.index(), schedules_.at(number), region_at, values);
  }

  std::shared_ptr<const SizedPlan> make_plan(const std::vector<std::int64_t>& sizes) {
    const package::Values values = package::values_at(file.index(), sizes);
    auto [parts, kernels] = instantiate(values);
    parts.device = {target_, &device()};
    const std::shared_ptr<void> active = device().activate();
    for (std::size_t launch = 0; launch < kernels.size(); ++launch) {
      std::vector<std::shared_ptr<target::Binary>> binaries;
      for (const int kernel : kernels[launch]) {
        binaries.push_back(kernels_.at(kernel));
      }
      parts.loaded.push_back(target_->load(parts.data.launches[launch].description, binaries));
    }
    auto sized = std::make_shared<SizedPlan>(SizedPlan{runtime::Plan(std::move(parts))});
    for (const package::Input& input : file.index().inputs) {
      sized->input_shapes.push_back(package::values_of(input.shape, values));
    }
    return sized;
  }

  std::shared_ptr<target::Target> target_;
  std::vector<std::shared_ptr<target::Binary>> kernels_;
  std::shared_ptr<void> gpu_weights_;
  std::vector<void*> weights_;
  ArenaPool arenas_;
  RecentMap<SizedPlan> plans_{plans_kept};

  std::mutex decoding_;
  std::map<int, package::Schedule> schedules_;
  std::map<int, package::Region> regions_;
};

Package::Package(std::shared_ptr<State> state) : state_(std::move(state)) {}

Package load(const std::filesystem::path& path, const LoadOptions& options) {
  return Package(std::make_shared<Package::State>(path, options));
}

const std::string& Package::target() const {
  return state_->file.index().target;
}

const std::vector<PackageInput>& Package::inputs() const {
  return state_->inputs;
}

const std::vector<std::string>& Package::output_names() const {
  return state_->file.index().output_names;
}

const std::map<std::string, std::string>& Package::metadata() const {
  return state_->file.metadata();
}

Tensors Package::outputs_for(const Tensors& inputs) const {
  const std::shared_ptr<const SizedPlan> sized = state_->plan_for(inputs);
  Tensors outputs;
  for (const TensorPlace& place : sized->plan.outputs()) {
    outputs[output_names().at(place.index)] = {place.dtype, place.shape, nullptr,
                                               state_->is_on_gpu()};
  }
  return outputs;
}

void Package::run_into(const Tensors& inputs, const Tensors& outputs, const Host& host) const {
  const std::shared_ptr<const SizedPlan> sized = state_->plan_for(inputs);
  std::vector<void*> sources;
  for (const PackageInput& input : state_->inputs) {
    sources.push_back(state_->address_of(input.name, inputs.at(input.name)));
  }
  std::vector<void*> destinations;
  for (const TensorPlace& place : sized->plan.outputs()) {
    const std::string& name = output_names().at(place.index);
    const auto output = outputs.find(name);
    if (output == outputs.end() || output->second.dtype != place.dtype) {
      fail("the output '{}' is missing, or is not of {}", name, name_of(place.dtype));
    }
    package::check_shape(name, output->second, place.shape);
    destinations.push_back(state_->address_of(name, output->second));
  }
  state_->run(sized->plan, std::move(sources), destinations, host);
}

Tensors Package::run(const Tensors& inputs, const Host& host) const {
  const runtime::Device& device = state_->device();
  const bool is_on_gpu = state_->is_on_gpu();
  const auto allocate = [&](const Tensor& tensor) {
    return is_on_gpu && host.allocate ? host.allocate(bytes_of(tensor))
                                      : device.allocate(bytes_of(tensor));
  };
  Tensors outputs = outputs_for(inputs);
  Tensors placed = inputs;
  for (auto& [name, tensor] : placed) {
    if (!tensor.on_gpu && (is_on_gpu || !is_aligned(tensor)) &&
        (tensor.data != nullptr || bytes_of(tensor) == 0)) {
      Tensor copy{tensor.dtype, tensor.shape, allocate(tensor), is_on_gpu};
      device.upload(copy.data.get(), tensor.data.get(), bytes_of(tensor), host.stream);
      tensor = std::move(copy);
    }
  }
  for (auto& [name, tensor] : outputs) {
    tensor.data = allocate(tensor);
  }
  run_into(placed, outputs, host);

  const auto is_there = [](const auto& input) { return input.second.on_gpu; };
  if (is_on_gpu && (inputs.empty() || !std::ranges::all_of(inputs, is_there))) {
    for (auto& [name, tensor] : outputs) {
      const auto bytes = std::make_shared<std::vector<std::byte>>(bytes_of(tensor));
      device.download(bytes->data(), tensor.data.get(), bytes->size(), host.stream);
      tensor = {tensor.dtype, tensor.shape, {bytes, bytes->data()}};
    }
  }
  return outputs;
}

}  // namespace rabbet
