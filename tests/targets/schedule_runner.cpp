#include "targets/schedule_runner.h"

#include <algorithm>
#include <cstring>
#include <deque>

#include "support/fail.h"

namespace rabbet::test {
namespace {

using interpreter::values_of;

constexpr std::size_t guard_bytes = 256;

// A buffer between two guards.
class Memory {
 public:
  Memory(const runtime::Device& device, std::size_t bytes, std::uint8_t poison, bool on_host)
      : device_(device), poison_(poison), copy_(bytes + 2 * guard_bytes, poison) {
    if (!on_host) {
      memory_ = device.allocate(copy_.size());
    }
    upload();
  }

  std::uint8_t* address() {
    return (memory_ ? static_cast<std::uint8_t*>(memory_.get()) : copy_.data()) + guard_bytes;
  }

  std::uint8_t* host_copy() { return copy_.data() + guard_bytes; }

  void upload() {
    if (memory_) {
      device_.upload(memory_.get(), copy_.data(), copy_.size(), nullptr);
    }
  }

  // Returns whether the guards are intact.
  bool download() {
    if (memory_) {
      device_.download(copy_.data(), memory_.get(), copy_.size(), nullptr);
    }
    const auto is_poison = [this](std::uint8_t byte) { return byte == poison_; };
    return std::all_of(copy_.begin(), copy_.begin() + guard_bytes, is_poison) &&
           std::all_of(copy_.end() - guard_bytes, copy_.end(), is_poison);
  }

 private:
  const runtime::Device& device_;
  std::uint8_t poison_;
  std::vector<std::uint8_t> copy_;
  std::shared_ptr<void> memory_;
};

std::vector<std::shared_ptr<target::Binary>> compile(std::span<const target::Source> sources,
                                                     const target::Target& target,
                                                     runtime::KernelCache& cache) {
  std::vector<std::shared_ptr<target::Binary>> binaries;
  for (const auto& binary : target.compile(sources, cache, [] {})) {
    if (!binary) {
      fail("{}\n{}", binary.refusal().reason, sources[binaries.size()].text);
    }
    binaries.push_back(*binary);
  }
  return binaries;
}

std::vector<std::int64_t> row_major_strides(const interpreter::Tensor& tensor) {
  std::vector<std::int64_t> strides(tensor.shape.size(), 1);
  for (std::size_t axis = strides.size(); axis-- > 1;) {
    strides[axis - 1] = strides[axis] * tensor.shape[axis];
  }
  return strides;
}

}  // namespace

RunResult run_candidate(const target::Candidate& candidate,
                        const std::vector<interpreter::Tensor>& tensors,
                        const target::Target& target, runtime::KernelCache& cache, int threads) {
  constexpr std::uint8_t poison = 0xff;  // NaN in every float
  const runtime::Device& device = *target.device();
  const std::shared_ptr<void> activation = device.activate();
  std::deque<Memory> memories;
  std::vector<void*> buffers;
  for (const interpreter::Tensor& tensor : tensors) {
    Memory& memory =
        memories.emplace_back(device, tensor.count() * byte_size(tensor.dtype), poison, false);
    write_tensor(tensor, memory.host_copy(), row_major_strides(tensor));
    memory.upload();
    buffers.push_back(memory.address());
  }
  Memory& workspace = memories.emplace_back(device, candidate.workspace_bytes, poison, false);
  Memory fault(device, sizeof(ir::Fault), 0, false);
  const target::Generated code = candidate.generate();
  target.load(code.launch, compile(code.sources, target, cache))
      ->run(buffers, workspace.address(), {.threads = threads, .fault = fault.address()});

  RunResult result{{}, ir::Fault::none, fault.download()};
  std::memcpy(&result.fault, fault.host_copy(), sizeof result.fault);
  for (Memory& memory : memories) {
    result.guards_intact &= memory.download();
  }
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    result.tensors.push_back(interpreter::read_tensor(memories[i].host_copy(), tensors[i].dtype,
                                                      tensors[i].shape,
                                                      row_major_strides(tensors[i])));
  }
  return result;
}

ScheduleRunner::ScheduleRunner(const ir::Graph& graph, const target::Target& target,
                               runtime::KernelCache& cache, int threads)
    : device_(*target.device()),
      activation_(device_.activate()),
      threads_(threads),
      schedule_(fusion::form_regions(graph, false, target::usable_forms(target))) {
  std::vector<target::Generated> generated;
  std::vector<target::Source> sources;
  for (const auto& step : schedule_.steps) {
    std::vector<BoundChoice>& legal = regions_.emplace_back();
    const fusion::Region& region = std::get<fusion::RegionStep>(step).region;
    for (target::Choice& choice : target::list_choices(region, target).choices) {
      for (const target::ChoiceStep& kernel : choice.steps) {
        const target::Generated& code = generated.emplace_back(kernel.candidate.generate());
        sources.insert(sources.end(), code.sources.begin(), code.sources.end());
      }
      if (choice.rejected.empty()) {
        legal.push_back({std::move(choice)});
      }
    }
  }

  const std::vector<std::shared_ptr<target::Binary>> binaries = compile(sources, target, cache);
  std::span<const std::shared_ptr<target::Binary>> unbound = binaries;
  auto code = generated.begin();
  for (std::vector<BoundChoice>& region : regions_) {
    for (BoundChoice& bound : region) {
      for (; bound.launches.size() < bound.choice.steps.size(); ++code) {
        bound.launches.push_back(target.load(code->launch, unbound.first(code->sources.size())));
        unbound = unbound.subspan(code->sources.size());
      }
    }
  }
}

const ScheduleRunner::BoundChoice& ScheduleRunner::choice_of(std::size_t region,
                                                             int variant) const {
  return regions_[region][std::min<std::size_t>(variant, regions_[region].size() - 1)];
}

int ScheduleRunner::variants() const {
  std::size_t most = 1;
  for (const std::vector<BoundChoice>& region : regions_) {
    most = std::max(most, region.size());
  }
  return static_cast<int>(most);
}

std::string ScheduleRunner::name(int variant) const {
  std::string names;
  for (std::size_t region = 0; region < regions_.size(); ++region) {
    names += (region == 0 ? "" : ", ") + choice_of(region, variant).choice.name;
  }
  return names;
}

bool ScheduleRunner::stores_intermediates(int variant) const {
  return regions_.size() > 1 || (!regions_.empty() && choice_of(0, variant).launches.size() > 1);
}

int ScheduleRunner::fewest_own_kernels() const {
  std::size_t kernels = 0;
  for (const std::vector<BoundChoice>& region : regions_) {
    std::size_t fewest = 1000;
    for (const BoundChoice& bound : region) {
      if (bound.choice.kind != target::StepKind::library) {
        fewest = std::min(fewest, bound.launches.size());
      }
    }
    kernels += fewest;
  }
  return static_cast<int>(kernels);
}

RunResult ScheduleRunner::run(int variant, const std::vector<interpreter::Tensor>& inputs,
                              std::uint8_t poison) const {
  std::deque<Memory> memories;
  const auto allocate = [&](std::int64_t bytes, bool on_host = false) {
    return memories.emplace_back(device_, bytes, poison, on_host).address();
  };
  const auto offset_of = [&](const fusion::Placement& placement) {
    return placement.layout.offset.value() * byte_size(schedule_.buffers[placement.buffer].dtype);
  };
  for (const fusion::Buffer& buffer : schedule_.buffers) {
    allocate(ir::span(buffer.layout).value() * byte_size(buffer.dtype), buffer.on_host);
  }
  std::vector<fusion::Placement> results = schedule_.outputs;
  for (int input = 0; input < std::ssize(inputs); ++input) {
    const ir::Layout& layout = schedule_.buffers[input].layout;
    write_tensor(inputs[input], memories[input].host_copy(), values_of(layout.strides));
    memories[input].upload();
    results.push_back({input, layout});
  }
  int fault = 0;
  const runtime::LaunchContext context{.threads = threads_, .fault = allocate(sizeof fault)};
  device_.upload(context.fault, &fault, sizeof fault, nullptr);

  for (std::size_t region = 0; region < regions_.size(); ++region) {
    const auto& [choice, launches] = choice_of(region, variant);
    std::vector<void*> addresses;
    for (const fusion::Placement& placement :
         std::get<fusion::RegionStep>(schedule_.steps[region]).bindings) {
      addresses.push_back(memories[placement.buffer].address() + offset_of(placement));
    }
    for (const Size& bytes : choice.temporary_bytes) {
      addresses.push_back(allocate(bytes.value()));
    }
    for (std::size_t step = 0; step < launches.size(); ++step) {
      std::vector<void*> buffers;
      for (const int buffer : choice.steps[step].buffers) {
        buffers.push_back(addresses[buffer]);
      }
      launches[step]->run(buffers, allocate(choice.steps[step].candidate.workspace_bytes), context);
    }
  }

  device_.download(&fault, context.fault, sizeof fault, nullptr);
  RunResult result{{}, static_cast<ir::Fault>(fault), true};
  for (Memory& memory : memories) {
    result.guards_intact &= memory.download();
  }
  for (const fusion::Placement& placement : results) {
    result.tensors.push_back(interpreter::read_tensor(
        memories[placement.buffer].host_copy() + offset_of(placement),
        schedule_.buffers[placement.buffer].dtype, values_of(placement.layout.shape),
        values_of(placement.layout.strides)));
  }
  return result;
}

}  // namespace rabbet::test
