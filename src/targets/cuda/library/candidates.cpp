#include "targets/cuda/library/candidates.h"

#include <algorithm>
#include <utility>

#include "ir/products.h"
#include "support/convert_description.h"
#include "support/fail.h"
#include "support/size_trace.h"

namespace rabbet::target {
RABBET_DESCRIBE_ENUM(Activation, none, tanh_gelu, tanh_gelu_backward);
}  // namespace rabbet::target

namespace rabbet::cuda {

RABBET_DESCRIBE(BlasMatrix, buffer, dtype, offset_bytes, alignment, rows, columns, leading,
                batch_stride, transposed);
RABBET_DESCRIBE(BlasOutputs, is_row_major, alpha, beta, activation, d, c, auxiliary, bias);
RABBET_DESCRIBE(BlasCall, batch, a, b, outputs);
RABBET_DESCRIBE(Fp8Options, fast_accumulation, a_scales, b_scales);

namespace {

constexpr int listed_algorithms = 4;

struct CublasLtParameters {
  BlasCall call;
  bool allow_tf32;
  // A cublasLtMatmulAlgo_t, which may be saved and used again with the same release of the library.
  // A package has none, and takes the library's first pick for each size.
  std::optional<std::array<std::uint64_t, 8>> algorithm;
  std::size_t workspace_bytes;
};
RABBET_DESCRIBE(CublasLtParameters, call, allow_tf32, algorithm, workspace_bytes);

struct Fp8Parameters {
  CublasLtParameters product;
  Fp8Options options;
};
RABBET_DESCRIBE(Fp8Parameters, product, options);

Algorithm first_pick(const Matmul& matmul, std::size_t workspace_bytes) {
  for (const Algorithm& algorithm : matmul.algorithms(listed_algorithms)) {
    if (algorithm.workspace_bytes <= workspace_bytes) {
      return algorithm;
    }
  }
  fail("cuBLASLt has no algorithm for this product");
}

class LibraryLaunch final : public runtime::Launch {
 public:
  LibraryLaunch(std::shared_ptr<const CublasLt> library, const CublasLtParameters& parameters,
                const Fp8Options& fp8 = {})
      : matmul_(std::move(library), parameters.call, parameters.allow_tf32, fp8),
        algorithm_(parameters.algorithm
                       ? Algorithm{*parameters.algorithm, parameters.workspace_bytes}
                       : first_pick(matmul_, parameters.workspace_bytes)) {}

  void run(std::span<void* const> buffers, void* workspace,
           const runtime::LaunchContext& context) const override {
    matmul_.run(algorithm_, buffers, workspace, context.stream);
  }

 private:
  Matmul matmul_;
  Algorithm algorithm_;
};

// As a share of the rate of a well-aligned 16-bit product.
double relative_rate(const BlasCall& call, bool allow_tf32) {
  if (call.a.dtype == DType::f64 || (call.a.dtype == DType::f32 && !allow_tf32)) {
    return 0.07;
  }
  if (byte_size(call.a.dtype) == 1) {
    return 1.7;
  }
  return (call.a.dtype == DType::f32 ? 0.45 : 1) * (call.is_aligned() ? 1 : 0.2);
}

double estimate(const ir::Kernel& kernel, const BlasCall& call, const LibraryContext& context) {
  const ir::Program& program = kernel.parts.front().program;
  const double flops = 2 * static_cast<double>((program.batch * program.rows).value()) *
                       static_cast<double>((program.columns * kernel.product->k).value());
  const double computing =
      flops / (context.gpu.flops_per_microsecond * relative_rate(call, context.allow_tf32));
  const double moving =
      static_cast<double>(ir::least_traffic(kernel)) / context.gpu.bytes_per_microsecond;
  // Its kernels run the epilogue after the product, not beside it.
  const double exposed = call.outputs.activation == Activation::none ? 0.25 : 0.6;
  return 2 * launch_microseconds + std::max(computing, moving) +
         exposed * std::min(computing, moving);
}

target::Candidate rejection(std::string reason) {
  return {.name = "cublaslt", .kind = target::StepKind::library, .rejected = std::move(reason)};
}

target::Candidate candidate(int rank, double microseconds, const CublasLtParameters& parameters,
                            const Fp8Options& fp8) {
  return {.name = fmt::format("cublaslt_{}", rank),
          .kind = target::StepKind::library,
          .estimated_microseconds = microseconds * (1 + 0.02 * rank),
          .workspace_bytes = static_cast<std::int64_t>(parameters.workspace_bytes),
          .generate = [parameters, fp8] {
            if (ir::is_fp8(parameters.call.a.dtype)) {
              return target::Generated{
                  {}, {cublaslt_fp8_launch_kind, to_description(Fp8Parameters{parameters, fp8})}};
            }
            return target::Generated{{}, {cublaslt_launch_kind, to_description(parameters)}};
          }};
}

}  // namespace

std::vector<target::Candidate> cublaslt_candidates(const ir::Kernel& kernel,
                                                   const LibraryContext& context) {
  const auto call = as_blas_call(kernel);
  if (!call) {
    return {rejection(call.refusal().reason)};
  }
  const auto fp8 = as_fp8_options(kernel, *call);
  if (!fp8) {
    return {rejection(fp8.refusal().reason)};
  }
  if (context.for_package && fp8->has_vectors()) {
    return {rejection("a package may meet a cuBLASLt before 12.9, which has no scales for rows")};
  }
  const double microseconds = SizeTrace::unnoted([&] { return estimate(kernel, *call, context); });
  if (context.for_package) {
    return {candidate(0, microseconds,
                      {*call, context.allow_tf32, std::nullopt, most_workspace_bytes}, *fp8)};
  }
  if (context.device == nullptr) {
    return {candidate(0, microseconds, {*call, context.allow_tf32}, *fp8)};
  }
  std::vector<target::Candidate> candidates;
  try {
    const auto active = context.device->activate();
    const Matmul matmul(context.library, *call, context.allow_tf32, *fp8);
    for (const Algorithm& algorithm : matmul.algorithms(listed_algorithms)) {
      const auto rank = static_cast<int>(candidates.size());
      candidates.push_back(candidate(
          rank, microseconds,
          {*call, context.allow_tf32, algorithm.opaque, algorithm.workspace_bytes}, *fp8));
    }
  } catch (const Error& error) {
    return {rejection(error.what())};
  }
  return candidates.empty() ? std::vector{rejection("cuBLASLt has no algorithm for this product")}
                            : candidates;
}

std::shared_ptr<runtime::Launch> load_cublaslt(const Description& parameters,
                                               std::shared_ptr<const CublasLt> library) {
  return std::make_shared<LibraryLaunch>(std::move(library),
                                         from_description<CublasLtParameters>(parameters));
}

std::shared_ptr<runtime::Launch> load_cublaslt_fp8(const Description& parameters,
                                                   std::shared_ptr<const CublasLt> library) {
  const auto [product, options] = from_description<Fp8Parameters>(parameters);
  return std::make_shared<LibraryLaunch>(std::move(library), product, options);
}

}  // namespace rabbet::cuda
