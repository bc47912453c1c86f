#include "targets/cuda/library/cublaslt.h"

#include <algorithm>
#include <map>
#include <utility>

#include "ir/products.h"
#include "support/fail.h"
#include "support/shared_library.h"

namespace rabbet::cuda {

struct CublasLt::Api {
  using Set = int(void* descriptor, int attribute, const void* value, std::size_t bytes);
  using Destroy = int(void*);

  void check(int status, std::string_view doing) const {
    if (status != 0) {
      fail("cuBLASLt failed while {}: {}", doing, status_string(status));
    }
  }

  const char* (*status_string)(int);
  int (*operation_create)(void**, int compute_type, int scale_type);
  int (*layout_create)(void**, int type, std::uint64_t rows, std::uint64_t columns,
                       std::int64_t leading);
  int (*preference_create)(void**);
  Set *operation_set, *layout_set, *preference_set;
  Destroy *operation_destroy, *layout_destroy, *preference_destroy;
  int (*heuristic)(void* handle, void* operation, void* a, void* b, void* c, void* d,
                   void* preference, int most, Algorithm*, int* count);
  int (*matmul)(void* handle, void* operation, const void* alpha, const void* a, void* a_layout,
                const void* b, void* b_layout, const void* beta, const void* c, void* c_layout,
                void* d, void* d_layout, const void* algorithm, void* workspace,
                std::size_t workspace_bytes, void* stream);
  // Never destroyed, since that would wait for the GPU and spoil a capture in progress.
  void* handle;
};

namespace {

static_assert(sizeof(Algorithm) == 96);

// The library's enumerations.
namespace operation {
constexpr int transpose_a = 3, transpose_b = 4, epilogue = 7, bias = 8;
constexpr int auxiliary = 11, auxiliary_leading = 12, auxiliary_batch_stride = 13;
constexpr int a_scales = 17, b_scales = 18, fast_accumulation = 25;
constexpr int a_scale_mode = 31, b_scale_mode = 32;  // from release 12.9
}  // namespace operation
namespace layout {
constexpr int batch_count = 5, batch_stride = 6;
}
namespace preference {
constexpr int workspace_bytes = 1, reduction_schemes = 3, alignment_of_a = 5;  // B, C and D follow
}
namespace epilogue {
constexpr std::uint32_t none = 1, bias = 4, bias_gradient = 16, gelu = 32, gelu_gradient = 64;
constexpr std::uint32_t auxiliary = 128;
}  // namespace epilogue
namespace compute {
constexpr int f32 = 68, f64 = 70, i32 = 72, tf32 = 77;
}
constexpr std::uint32_t reduce_in_compute_type = 2;
constexpr std::int32_t outer_vectors = 3;

int type_code(DType dtype) {
  static const std::map<DType, int> codes{
      {DType::f32, 0},  {DType::f64, 1},   {DType::f16, 2},     {DType::i8, 3},
      {DType::i32, 10}, {DType::bf16, 14}, {DType::f8e4m3, 28}, {DType::f8e5m2, 29}};
  return codes.at(dtype);
}

int compute_code(DType operands, bool allow_tf32) {
  if (operands == DType::f64 || operands == DType::i8) {
    return operands == DType::f64 ? compute::f64 : compute::i32;
  }
  return operands == DType::f32 && allow_tf32 ? compute::tf32 : compute::f32;
}

std::uint32_t epilogue_code(const BlasOutputs& outputs) {
  if (outputs.activation == Activation::tanh_gelu_backward) {
    return epilogue::gelu_gradient | epilogue::auxiliary |
           (outputs.bias ? epilogue::bias_gradient : 0);
  }
  const std::uint32_t code = (outputs.activation == Activation::tanh_gelu ? epilogue::gelu : 0) |
                             (outputs.bias ? epilogue::bias : 0) |
                             (outputs.auxiliary ? epilogue::auxiliary : 0);
  return code == 0 ? epilogue::none : code;
}

std::optional<SharedLibrary> open_library(const LibrarySearch& search) {
  return SharedLibrary::open(search.file_names("cublasLt"), search.folders);
}

}  // namespace

CublasLt::CublasLt(LibrarySearch search) : search_(std::move(search)) {}

CublasLt::~CublasLt() = default;

std::string CublasLt::version() const {
  const auto library = open_library(search_);
  return library ? std::to_string(library->function<std::size_t()>("cublasLtGetVersion")())
                 : "none";
}

const CublasLt::Api& CublasLt::api() const {
  const std::scoped_lock lock(mutex_);
  if (api_) {
    return *api_;
  }
  const auto library = open_library(search_);
  if (!library) {
    fail(
        "cuBLASLt was not found (libcublasLt.so.12 or .13): install the CUDA toolkit or a CUDA "
        "build of PyTorch, or add its folder to LD_LIBRARY_PATH");
  }
  const auto find = [&]<class Function>(Function*& function, const char* name) {
    function = library->function<Function>(name);
  };
  Api api{};
  find(api.status_string, "cublasLtGetStatusString");
  find(api.operation_create, "cublasLtMatmulDescCreate");
  find(api.operation_set, "cublasLtMatmulDescSetAttribute");
  find(api.operation_destroy, "cublasLtMatmulDescDestroy");
  find(api.layout_create, "cublasLtMatrixLayoutCreate");
  find(api.layout_set, "cublasLtMatrixLayoutSetAttribute");
  find(api.layout_destroy, "cublasLtMatrixLayoutDestroy");
  find(api.preference_create, "cublasLtMatmulPreferenceCreate");
  find(api.preference_set, "cublasLtMatmulPreferenceSetAttribute");
  find(api.preference_destroy, "cublasLtMatmulPreferenceDestroy");
  find(api.heuristic, "cublasLtMatmulAlgoGetHeuristic");
  find(api.matmul, "cublasLtMatmul");
  api.check(library->function<int(void**)>("cublasLtCreate")(&api.handle), "starting");
  api_ = std::make_unique<Api>(api);
  return *api_;
}

template <class T>
void Matmul::set(int attribute, T value) const {
  static_assert(std::is_scalar_v<T>);
  api_.check(api_.operation_set(operation_.get(), attribute, &value, sizeof(value)),
             "describing a product");
}

Matmul::Descriptor Matmul::make_layout(const BlasMatrix& matrix) const {
  void* made = nullptr;
  api_.check(api_.layout_create(&made, type_code(matrix.dtype), matrix.rows, matrix.columns,
                                matrix.leading),
             "describing a matrix");
  Descriptor descriptor(made, api_.layout_destroy);
  const auto batch = static_cast<std::int32_t>(call_.batch);
  api_.check(api_.layout_set(made, layout::batch_count, &batch, sizeof(batch)), "setting a batch");
  const std::int64_t stride = matrix.batch_stride;
  api_.check(api_.layout_set(made, layout::batch_stride, &stride, sizeof(stride)),
             "setting a batch's stride");
  return descriptor;
}

Matmul::Matmul(std::shared_ptr<const CublasLt> library, const BlasCall& call, bool allow_tf32,
               const Fp8Options& fp8)
    : library_(std::move(library)), api_(library_->api()), call_(call), fp8_(fp8) {
  const BlasOutputs& outputs = call.outputs;
  const DType dtype = call.a.dtype;
  void* made = nullptr;
  api_.check(api_.operation_create(&made, compute_code(dtype, allow_tf32),
                                   type_code(ir::accumulator_type(dtype))),
             "describing a product");
  operation_ = Descriptor(made, api_.operation_destroy);
  set<std::int32_t>(operation::transpose_a, call.a.transposed ? 1 : 0);
  set<std::int32_t>(operation::transpose_b, call.b.transposed ? 1 : 0);
  set(operation::epilogue, epilogue_code(outputs));
  // Until a run, these addresses only tell the library their alignment.
  if (outputs.bias) {
    set<std::uintptr_t>(operation::bias, outputs.bias->alignment);
  }
  if (outputs.auxiliary) {
    set<std::uintptr_t>(operation::auxiliary, outputs.auxiliary->alignment);
    set<std::int64_t>(operation::auxiliary_leading, outputs.auxiliary->leading);
    set<std::int64_t>(operation::auxiliary_batch_stride, outputs.auxiliary->batch_stride);
  }
  if (fp8.a_scales && fp8.b_scales) {
    set<std::uintptr_t>(operation::a_scales, fp8.a_scales->alignment);
    set<std::uintptr_t>(operation::b_scales, fp8.b_scales->alignment);
  }
  if (fp8.has_vectors()) {
    set(operation::a_scale_mode, outer_vectors);
    set(operation::b_scale_mode, outer_vectors);
  }
  if (fp8.fast_accumulation) {
    set<std::int8_t>(operation::fast_accumulation, 1);
  }
  a_ = make_layout(call.a);
  b_ = make_layout(call.b);
  c_ = make_layout(outputs.c.value_or(outputs.d));
  d_ = make_layout(outputs.d);
}

std::vector<Algorithm> Matmul::algorithms(int most) const {
  void* made = nullptr;
  api_.check(api_.preference_create(&made), "making preferences");
  const Descriptor preferences(made, api_.preference_destroy);
  const auto prefer = [&](int attribute, auto value) {
    api_.check(api_.preference_set(made, attribute, &value, sizeof(value)), "setting a preference");
  };
  prefer(preference::workspace_bytes, most_workspace_bytes);
  prefer(preference::reduction_schemes, reduce_in_compute_type);
  const BlasOutputs& outputs = call_.outputs;
  int attribute = preference::alignment_of_a;
  for (const BlasMatrix& matrix : {call_.a, call_.b, outputs.c.value_or(outputs.d), outputs.d}) {
    prefer(attribute++, static_cast<std::uint32_t>(matrix.alignment));
  }
  std::vector<Algorithm> found(most);
  int count = 0;
  api_.check(api_.heuristic(api_.handle, operation_.get(), a_.get(), b_.get(), c_.get(), d_.get(),
                            made, most, found.data(), &count),
             "looking for an algorithm");
  found.resize(count);
  std::erase_if(found, [](const Algorithm& algorithm) { return algorithm.status != 0; });
  return found;
}

void Matmul::run(const Algorithm& algorithm, std::span<void* const> buffers, void* workspace,
                 void* stream) const {
  const auto address = [&](const BlasMatrix& matrix) -> void* {
    return static_cast<char*>(buffers[matrix.buffer]) + matrix.offset_bytes;
  };
  const BlasOutputs& outputs = call_.outputs;
  const std::array narrow{static_cast<float>(outputs.alpha), static_cast<float>(outputs.beta)};
  const bool is_wide = call_.a.dtype == DType::f64;
  const void* alpha = is_wide ? static_cast<const void*>(&outputs.alpha) : &narrow[0];
  const void* beta = is_wide ? static_cast<const void*>(&outputs.beta) : &narrow[1];
  static constexpr std::array<std::int32_t, 2> one_and_zero{1, 0};
  if (call_.a.dtype == DType::i8) {
    alpha = &one_and_zero.front();
    beta = &one_and_zero.back();
  }

  const std::scoped_lock lock(mutex_);
  if (fp8_.a_scales && fp8_.b_scales) {
    set(operation::a_scales, address(*fp8_.a_scales));
    set(operation::b_scales, address(*fp8_.b_scales));
  }
  if (outputs.bias) {
    set(operation::bias, address(*outputs.bias));
  }
  if (outputs.auxiliary) {
    set(operation::auxiliary, address(*outputs.auxiliary));
  }
  api_.check(api_.matmul(api_.handle, operation_.get(), alpha, address(call_.a), a_.get(),
                         address(call_.b), b_.get(), beta, address(outputs.c.value_or(outputs.d)),
                         c_.get(), address(outputs.d), d_.get(), algorithm.opaque.data(), workspace,
                         algorithm.workspace_bytes, stream),
             "multiplying");
}

}  // namespace rabbet::cuda
