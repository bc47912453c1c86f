#include "targets/cuda/cuda_target.h"

#include <algorithm>
#include <utility>

#include "runtime/kernel_cache.h"
#include "support/fail.h"
#include "support/parallel.h"
#include "support/shared_library.h"
#include "targets/cuda/attention/candidates.h"
#include "targets/cuda/chains/candidates.h"
#include "targets/cuda/compiler.h"
#include "targets/cuda/cuda_device.h"
#include "targets/cuda/driver_api.h"
#include "targets/cuda/few_rows/candidates.h"
#include "targets/cuda/hopper/candidates.h"
#include "targets/cuda/hopper/launch.h"
#include "targets/cuda/library/candidates.h"
#include "targets/cuda/loops/column_sums.h"
#include "targets/cuda/loops/parts.h"
#include "targets/cuda/loops/pointwise.h"
#include "targets/cuda/loops/reductions.h"
#include "targets/cuda/segments/candidates.h"
#include "targets/cuda/skeleton.h"
#include "targets/cuda/windows/candidates.h"

namespace rabbet::cuda {
namespace {

using target::Candidate;
using target::KernelPtr;

constexpr double traffic_of_wider_runs = 1.15;

std::vector<LoopPlan> plan_loops(const ir::Kernel& kernel, const LoopFacts& facts, const Gpu& gpu) {
  if (ir::summed_rows(kernel.parts.front().program) > 0) {
    return plan_column_sums(kernel, facts);
  }
  return kernel.parts.front().program.grouping ? plan_reductions(kernel, facts, gpu)
                                               : std::vector{plan_pointwise(kernel, facts, gpu)};
}

std::vector<Candidate> loop_candidates(const KernelPtr& kernel, const Gpu& gpu) {
  if (kernel->parts.size() > 1) {
    return {parts_candidate(kernel, gpu)};
  }
  const LoopFacts facts = describe_loop(*kernel);
  std::vector<LoopPlan> plans = plan_loops(*kernel, facts, gpu);
  if (const std::optional<LoopFacts> wider = describe_wider_loop(*kernel)) {
    for (LoopPlan& plan : plan_loops(*kernel, *wider, gpu)) {
      plan.name += "_wider";
      plan.traffic *= traffic_of_wider_runs;
      plans.push_back(std::move(plan));
    }
  }
  if (!kernel->parts.front().program.grouping) {
    if (auto shifted = plan_shifted_rows(*kernel, facts)) {
      plans.insert(plans.begin(), *std::move(shifted));
    }
    if (auto transposing = plan_transpose(*kernel)) {
      plans.push_back(*std::move(transposing));
    }
  }
  std::vector<Candidate> candidates;
  for (LoopPlan& plan : plans) {
    candidates.push_back(loop_candidate(kernel, std::move(plan), gpu));
  }
  return candidates;
}

// The GPU that the options mean, if it is here.
std::optional<Gpu> find_gpu(const target::TargetOptions& options) {
  if (options.architecture.empty()) {
    return installed_gpu(options.device_index);
  }
  const int wanted = typical_gpu(options.architecture).capability;
  try {
    const Gpu gpu = installed_gpu(options.device_index);
    return gpu.capability == wanted ? std::optional(gpu) : std::nullopt;
  } catch (const Error&) {
    return std::nullopt;
  }
}

bool has_driver() {
  try {
    driver_api();
    return true;
  } catch (const Error&) {
    return false;
  }
}

LibrarySearch library_search(const target::TargetOptions& options, bool has_gpu) {
  LibrarySearch search{options.library_folders};
  search.folders.emplace_back(toolkit_folder);
  if (int version = 0; has_gpu && driver_api().version(&version) == 0) {
    search.newest_release = std::min(search.newest_release, version / 1000);
  }
  return search;
}

class CudaTarget final : public target::Target {
 public:
  CudaTarget(const target::TargetOptions& options, const std::optional<Gpu>& installed)
      : gpu_(installed ? *installed : typical_gpu(options.architecture)),
        allow_tf32_(options.allow_tf32),
        for_package_(options.for_package) {
    if (for_package_ && gpu_.imitator != 0) {
      fail("packages are neither made nor run while RABBET_CUDA_AS is set");
    }
    const LibrarySearch search = library_search(options, installed.has_value());
    compiler_ = std::make_shared<Compiler>(gpu_.architecture(), search, gpu_.imitator);
    library_ = std::make_shared<CublasLt>(search);
    if (installed) {
      device_ = make_device(options.device_index, gpu_, compiler_,
                            [library = library_] { return library->version(); });
    }
  }

  bool runs(ir::Form form) const override {
    if (form == ir::Form::operand_loop || form == ir::Form::chain ||
        form == ir::Form::narrow_chain) {
      return gpu_.is_hopper();
    }
    return form == ir::Form::saving_operand_program || form == ir::Form::scan ||
           form == ir::Form::sort || form == ir::Form::loop_parts || form == ir::Form::segments ||
           form == ir::Form::windows || form == ir::Form::column_sums ||
           form == ir::Form::side_products || form == ir::Form::online_softmax;
  }

  bool multiplies_in(DType dtype) const override { return dtype == DType::i8 || gpu_.has_fp8(); }

  std::vector<Candidate> own_candidates(const KernelPtr& kernel) const override {
    if (!kernel->product) {
      return loop_candidates(kernel, gpu_);
    }
    if (kernel->product->left.windows) {
      return window_candidates(*kernel, gpu_, allow_tf32_);
    }
    if (kernel->product->segments) {
      return segment_candidates(*kernel, gpu_);
    }
    if (!kernel->links.empty()) {
      const bool is_plain = ir::forms_of(*kernel) == std::vector{ir::Form::chain};
      return is_plain ? chain_candidates(kernel, gpu_) : attention_candidates(kernel, gpu_);
    }
    std::vector<Candidate> candidates = hopper_candidates(kernel, gpu_, allow_tf32_);
    std::ranges::move(few_rows_candidates(kernel, gpu_), std::back_inserter(candidates));
    return candidates;
  }

  std::vector<Candidate> library_candidates(const KernelPtr& kernel) const override {
    return cublaslt_candidates(*kernel, {gpu_, allow_tf32_, library_, device_.get(), for_package_});
  }

  bool library_accepts(const ir::Kernel& kernel) const override {
    return static_cast<bool>(as_blas_outputs(kernel));
  }

  bool library_adds_in_place() const override { return true; }

  std::vector<std::int64_t> partial_blocks(const ir::Kernel& kernel) const override {
    if (!kernel.product) {
      return kernel.parts.size() > 1 ? parts_partial_blocks(kernel)
                                     : loop_partial_blocks(kernel, gpu_);
    }
    if (!kernel.links.empty()) {
      return {};
    }
    std::vector<std::int64_t> blocks = hopper_partial_blocks(kernel);
    if (!kernel.product->segments && !kernel.product->left.windows) {
      std::ranges::copy(few_rows_partial_blocks(kernel), std::back_inserter(blocks));
    }
    return blocks;
  }

  std::vector<std::int64_t> k_pieces(const ir::Kernel& kernel) const override {
    return hopper_k_pieces(kernel, gpu_);
  }

  std::vector<Refusable<std::shared_ptr<target::Binary>>> compile(
      std::span<const target::Source> sources, runtime::KernelCache& cache,
      const std::function<void()>& poll) const override {
    std::vector<Refusable<std::shared_ptr<target::Binary>>> binaries(sources.size(), Refused{});
    const auto compile_one = [&](std::size_t i) {
      if (const auto cubin = compiler_->compile(sources[i], &cache)) {
        binaries[i] = std::shared_ptr<target::Binary>(*cubin);
      } else {
        binaries[i] = cubin.refusal();
      }
    };
    run_in_parallel(sources.size(), compile_one, poll);
    return binaries;
  }

  bool is_cached(const target::Source& source, const runtime::KernelCache& cache) const override {
    return cache.find(compiler_->cache_key(source)).has_value();
  }

  std::shared_ptr<runtime::Launch> load(const runtime::LaunchDescription& launch,
                                        target::Binaries binaries) const override {
    if (launch.kind == skeleton_launch_kind) {
      return load_skeleton(launch.parameters, *binaries.front(), gpu_);
    }
    if (launch.kind == parts_launch_kind) {
      return load_parts(launch.parameters, *binaries.front(), gpu_);
    }
    if (launch.kind == hopper::gemm_launch_kind || launch.kind == hopper::tf32_gemm_launch_kind ||
        launch.kind == hopper::windows_launch_kind) {
      return hopper::load_gemm(launch, *binaries.front(), gpu_);
    }
    if (launch.kind == cublaslt_launch_kind) {
      return load_cublaslt(launch.parameters, library_);
    }
    if (launch.kind == cublaslt_fp8_launch_kind) {
      return load_cublaslt_fp8(launch.parameters, library_);
    }
    fail("the CUDA target has no launch of the kind '{}'", launch.kind);
  }

  std::string architecture() const override { return gpu_.architecture(); }

  std::vector<std::shared_ptr<target::Binary>> open(
      std::span<const target::Code> codes) const override {
    std::vector<std::shared_ptr<target::Binary>> binaries;
    for (const target::Code& code : codes) {
      binaries.push_back(std::make_shared<Cubin>(code.entry, std::string(code.bytes), ""));
    }
    return binaries;
  }

  const runtime::Device* device() const override { return device_.get(); }

 private:
  Gpu gpu_;
  bool allow_tf32_;
  bool for_package_;
  std::shared_ptr<const Compiler> compiler_;
  std::shared_ptr<const CublasLt> library_;
  std::unique_ptr<runtime::Device> device_;
};

}  // namespace

std::unique_ptr<target::Target> make_target(const target::TargetOptions& options) {
  return std::make_unique<CudaTarget>(options, find_gpu(options));
}

std::string library_path(std::string_view library, const std::vector<std::string>& folders) {
  const LibrarySearch search = library_search({.library_folders = folders}, has_driver());
  const std::vector<std::string> names = search.file_names(library);
  const std::optional<SharedLibrary> found = SharedLibrary::open(names, search.folders);
  if (!found) {
    fail("there is no lib{}.so.12 or .13 that this machine can use", library);
  }
  return found->path();
}

}  // namespace rabbet::cuda
