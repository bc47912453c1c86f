// The library's ways to run a product.
#pragma once

#include <memory>
#include <vector>

#include "target/target.h"
#include "targets/cuda/gpu.h"
#include "targets/cuda/library/cublaslt.h"

namespace rabbet::cuda {

struct LibraryContext {
  Gpu gpu;
  bool allow_tf32;
  std::shared_ptr<const CublasLt> library;
  const runtime::Device* device;  // without one, the library's first pick is listed unseen
  bool for_package = false;       // as in TargetOptions
};

std::vector<target::Candidate> cublaslt_candidates(const ir::Kernel& kernel,
                                                   const LibraryContext& context);

inline constexpr const char* cublaslt_launch_kind = "cublaslt";
// As Target::load, for that kind.
std::shared_ptr<runtime::Launch> load_cublaslt(const Description& parameters,
                                               std::shared_ptr<const CublasLt> library);

// The same for a call with fp8 operands, which has more parameters.
inline constexpr const char* cublaslt_fp8_launch_kind = "cublaslt_fp8";
std::shared_ptr<runtime::Launch> load_cublaslt_fp8(const Description& parameters,
                                                   std::shared_ptr<const CublasLt> library);

}  // namespace rabbet::cuda
