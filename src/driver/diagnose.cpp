#include <functional>

#include "driver/registry.h"
#include "rabbet/inspect.h"
#include "rabbet/rehearsal.h"
#include "support/environment.h"
#include "support/fail.h"
#include "support/process.h"
#include "targets/cpu/compiler.h"
#include "targets/cuda/cuda_target.h"
#include "targets/sycl/toolchain.h"

namespace rabbet {
namespace {

Graph small_product() {
  return Graph::from_text("x = input f32[1, 64, 64]\ny = contract x, x\noutput y");
}

Graph small_loop() {
  return Graph::from_text("x = input f32[64]\ny = exp x\noutput y");
}

Report check_on_device(const Graph& graph, const Options& options) {
  Rehearsal rehearsal(graph, options, {});
  for (const Observation& observation : rehearsal.run(true)) {
    if (observation.deviation && !observation.deviation->is_tolerable()) {
      fail("a small program gave a wrong result");
    }
  }
  return rehearsal.report();
}

// Each of these probes returns what it found, or throws Error.

std::string try_cpu_compiler(const Options& options) {
  cpu::compiler_version(environment::cxx_compiler());  // a cached kernel would run without it
  check_on_device(small_loop(), options);
  return environment::cxx_compiler();
}

std::string try_gpu_compiler(Options options) {
  const std::string path = cuda::library_path("nvrtc", options.library_folders);
  options.target = "cuda:sm_90a";
  Function(small_loop(), options).plan({}, {});
  return path + " compiles for sm_90a";
}

std::string try_device(const Options& options) {
  check_on_device(small_loop(), options);
  return driver::target_context_for(options, 0)->target().device()->identity();
}

std::string try_library(Options options) {
  options.choices = Choices::library;
  const Report report = check_on_device(small_product(), options);
  std::string reason = "it offers no matrix product";
  for (const ChoiceReport& choice : report.regions.front().choices) {
    if (choice.kind == "library" && choice.chosen) {
      return "multiplies matrices";
    }
    if (choice.kind == "library" && !choice.rejected.empty()) {
      reason = choice.rejected;
    }
  }
  throw Error(reason);
}

std::string try_gpu_library(const Options& options, bool has_gpu) {
  const std::string path = cuda::library_path("cublasLt", options.library_folders);
  return fmt::format("{} {}", path, has_gpu ? try_library(options) : "is untried with no GPU");
}

// The tuner's reference rests on the portable product there, so that is the program to check.
std::string try_sycl_device(const Options& options) {
  check_on_device(small_product(), options);
  return driver::target_context_for(options, 0)->target().device()->identity();
}

std::string try_sycl_cutlass(const Options& options) {
  const auto folder = sycl::Toolchain(options.library_folders).find(sycl::Uses::cutlass);
  if (!folder) {
    throw Error(folder.refusal().reason);
  }
  return "headers in " + folder->native();
}

std::string try_graphviz() {
  const std::optional<ProgramResult> result = run_program({"dot", "-V"});
  if (!result || result->status != 0) {
    fail("there is no working `dot` on the PATH");
  }
  return result->errors.substr(0, result->errors.find('\n'));
}

Finding examine(std::string name, const std::function<std::string()>& attempt, std::string advice) {
  try {
    return {.name = name, .works = true, .detail = attempt()};
  } catch (const Error& error) {
    return {.name = std::move(name), .detail = error.what(), .advice = std::move(advice)};
  }
}

void examine_sycl(const std::vector<std::string>& library_folders, std::vector<Finding>& findings) {
  Options options{.tune = Tune::off, .target = "sycl", .library_folders = library_folders};
  findings.push_back(examine(
      "DPC++", [&] { return sycl::Toolchain(library_folders).version(); },
      "only the target sycl, for Intel GPUs, needs it"));
  if (!findings.back().works) {
    return;
  }
  findings.push_back(examine(
      "SYCL CUTLASS", [&] { return try_sycl_cutlass(options); },
      "it adds library choices on Intel GPUs"));
  findings.push_back(examine(
      "SYCL device", [&] { return try_sycl_device(options); },
      "the target sycl needs an Intel GPU and its driver, or Intel's OpenCL CPU runtime"));
  if (findings.back().works) {
    options.tune = Tune::fast;  // oneMKL is taken only once the tuner has checked it
    findings.push_back(examine(
        "oneMKL", [&] { return try_library(options); }, "it adds library choices on SYCL devices"));
  }
}

}  // namespace

std::vector<Finding> diagnose(const std::vector<std::string>& library_folders) {
  const Options cpu{.tune = Tune::off, .target = "cpu", .library_folders = library_folders};
  const Options gpu{.tune = Tune::off, .target = "cuda", .library_folders = library_folders};

  Finding compiler = examine(
      "C++ compiler", [&] { return try_cpu_compiler(cpu); },
      "CPU kernels need it: apt install g++, or set CXX");
  compiler.required = true;
  std::vector<Finding> findings{compiler};
  if (compiler.works) {
    findings.push_back(examine(
        "CPU", [&] { return try_device(cpu); }, ""));
    findings.push_back(examine(
        "oneDNN", [&] { return try_library(cpu); },
        "it adds library choices on the CPU: apt install libdnnl-dev"));
  }
  findings.push_back(examine(
      "NVRTC", [&] { return try_gpu_compiler(gpu); },
      "GPU kernels need it: install a CUDA build of PyTorch, or the CUDA toolkit"));
  findings.push_back(examine(
      "GPU", [&] { return try_device(gpu); },
      "the target cuda needs an NVIDIA GPU from sm_80 up, and its driver"));
  findings.push_back(examine(
      "cuBLASLt", [&] { return try_gpu_library(gpu, findings.back().works); },
      "products on a GPU need it: install a CUDA build of PyTorch, or the CUDA toolkit"));
  examine_sycl(library_folders, findings);
  findings.push_back(examine("Graphviz", try_graphviz,
                             "it draws the graph of an HTML plan: apt install graphviz"));
  return findings;
}

}  // namespace rabbet
