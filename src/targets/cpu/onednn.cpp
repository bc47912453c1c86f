#include "targets/cpu/onednn.h"

#include <algorithm>
#include <mutex>
#include <string_view>

#include "support/fail.h"
#include "support/shared_library.h"
#include "targets/cpu/threads.h"

namespace rabbet::cpu {
namespace {

// Constants of dnnl_types.h, which are the same in oneDNN 2 and 3.
constexpr int success = 0;
constexpr int cpu_engine = 1;
constexpr unsigned in_order_stream = 1;
constexpr int user_scratchpad = 1;
constexpr int implementation_query = 8;
constexpr int scratchpad_query = 136;
constexpr int left_argument = 1;
constexpr int result_argument = 17;
constexpr int right_argument = 33;
constexpr int bias_argument = 41;
constexpr int scratchpad_argument = 80;
constexpr int rank = 3;

// Version 2 fills descriptors that its caller owns; none is larger than this.
struct Descriptor {
  alignas(64) std::array<char, 4096> bytes{};
};

struct Argument {
  int role;
  void* memory;
};

using Handle = std::shared_ptr<void>;
using Dimensions = const std::int64_t*;

std::optional<int> data_type(DType dtype) {
  switch (dtype) {
    case DType::f16:
      return 1;
    case DType::bf16:
      return 2;
    case DType::f32:
      return 3;
    case DType::i32:
      return 4;
    case DType::i8:
      return 5;
    default:
      return std::nullopt;
  }
}

// A pair of functions that make and destroy one kind of object.
template <class... Parameters>
class Factory {
 public:
  Factory(const SharedLibrary& library, const char* create, const char* destroy)
      : name_(create),
        create_(library.function<int(void**, Parameters...)>(create)),
        destroy_(library.function<int(void*)>(destroy)) {}

  // Null if oneDNN declines.
  Handle attempt(Parameters... parameters) const {
    void* object = nullptr;
    return create_(&object, parameters...) == success ? Handle(object, destroy_) : nullptr;
  }

  Handle make(Parameters... parameters) const {
    Handle object = attempt(parameters...);
    if (object == nullptr) {
      fail("oneDNN: {} failed", name_);
    }
    return object;
  }

 private:
  const char* name_;
  int (*create_)(void**, Parameters...);
  int (*destroy_)(void*);
};

class OneDnnMatmul final : public Matmul {
 public:
  OneDnnMatmul(const SharedLibrary& library, const MatmulProblem& problem)
      : library_(library),
        is_version_2_(*library.function<const int*()>("dnnl_version")() == 2),
        threads_(problem.threads),
        streams_(library, "dnnl_stream_create", "dnnl_stream_destroy"),
        memories_(library, "dnnl_memory_create", "dnnl_memory_destroy"),
        execute_(library.function<Execute>("dnnl_primitive_execute")),
        wait_(library.function<int(void*)>("dnnl_stream_wait")),
        engine_(Factory<int, std::size_t>(library, "dnnl_engine_create", "dnnl_engine_destroy")
                    .make(cpu_engine, 0)),
        left_(describe(problem.left)),
        right_(describe(problem.right)),
        result_(describe(problem.result)),
        bias_(problem.bias ? describe(*problem.bias) : nullptr) {
    if (left_ && right_ && result_ && (bias_ || !problem.bias)) {
      const DefaultThreads threads(threads_);
      description_ = describe_primitive();
    }
    if (description_) {
      scratchpad_ = library.function<const void*(void*, int, int)>("dnnl_primitive_desc_query_md")(
          description_.get(), scratchpad_query, 0);
    }
  }

  // oneDNN's name for the code that it picked, such as "gemm:jit". Slow code starts with "ref".
  std::string_view implementation() const {
    const char* name = "ref";
    if (description_) {
      library_.function<int(void*, int, int, void*)>("dnnl_primitive_desc_query")(
          description_.get(), implementation_query, 0, &name);
    }
    return name;
  }

  std::int64_t workspace_bytes() const override {
    return library_.function<std::int64_t(const void*)>("dnnl_memory_desc_get_size")(scratchpad_);
  }

  void prepare() override {
    std::call_once(prepared_, [this] {
      const DefaultThreads threads(threads_);
      primitive_ = Factory<void*>(library_, "dnnl_primitive_create", "dnnl_primitive_destroy")
                       .make(description_.get());
      uses_workspace_ = workspace_bytes() > 0;
    });
  }

  void run(const MatmulAddresses& addresses, int threads) const override {
    std::vector<Handle> memories;
    std::vector<Argument> arguments;
    const auto pass = [&](int role, const void* description, void* address) {
      memories.push_back(memories_.make(description, engine_.get(), address));
      arguments.push_back({role, memories.back().get()});
    };
    pass(left_argument, left_.get(), addresses.left);
    pass(right_argument, right_.get(), addresses.right);
    pass(result_argument, result_.get(), addresses.result);
    if (bias_) {
      pass(bias_argument, bias_.get(), addresses.bias);
    }
    if (uses_workspace_) {
      pass(scratchpad_argument, scratchpad_, addresses.workspace);
    }
    // The workspace has room for no more threads than were planned.
    const DefaultThreads limit(std::min(threads, threads_));
    const Handle stream = streams_.make(engine_.get(), in_order_stream);
    const int count = static_cast<int>(arguments.size());
    if (execute_(primitive_.get(), stream.get(), count, arguments.data()) != success ||
        wait_(stream.get()) != success) {
      fail("oneDNN: a matrix multiplication failed");
    }
  }

 private:
  using Execute = int(void*, void*, int, const Argument*);

  // Null if oneDNN cannot describe it.
  Handle describe(const MatmulOperand& operand) const {
    const std::optional<int> type = data_type(operand.dtype);
    if (!type) {
      return nullptr;
    }
    if (!is_version_2_) {
      return Factory<int, Dimensions, int, Dimensions>(
                 library_, "dnnl_memory_desc_create_with_strides", "dnnl_memory_desc_destroy")
          .attempt(rank, operand.shape.data(), *type, operand.strides.data());
    }
    const Handle descriptor = std::make_shared<Descriptor>();
    const int status = library_.function<int(void*, int, Dimensions, int, Dimensions)>(
        "dnnl_memory_desc_init_by_strides")(descriptor.get(), rank, operand.shape.data(), *type,
                                            operand.strides.data());
    return status == success ? descriptor : nullptr;
  }

  Handle describe_primitive() const {
    const Handle attributes =
        Factory<>(library_, "dnnl_primitive_attr_create", "dnnl_primitive_attr_destroy").make();
    library_.function<int(void*, int)>("dnnl_primitive_attr_set_scratchpad_mode")(attributes.get(),
                                                                                  user_scratchpad);
    if (!is_version_2_) {
      return Factory<void*, void*, void*, void*, void*, void*>(
                 library_, "dnnl_matmul_primitive_desc_create", "dnnl_primitive_desc_destroy")
          .attempt(engine_.get(), left_.get(), right_.get(), bias_.get(), result_.get(),
                   attributes.get());
    }
    Descriptor operation;
    if (library_.function<int(void*, void*, void*, void*, void*)>("dnnl_matmul_desc_init")(
            &operation, left_.get(), right_.get(), bias_.get(), result_.get()) != success) {
      return nullptr;
    }
    return Factory<void*, void*, void*, void*>(library_, "dnnl_primitive_desc_create",
                                               "dnnl_primitive_desc_destroy")
        .attempt(&operation, attributes.get(), engine_.get(), nullptr);
  }

  SharedLibrary library_;
  bool is_version_2_;
  int threads_;
  Factory<void*, unsigned> streams_;
  Factory<const void*, void*, void*> memories_;
  Execute* execute_;
  int (*wait_)(void*);
  Handle engine_, left_, right_, result_, bias_, description_, primitive_;
  const void* scratchpad_ = nullptr;  // belongs to the description
  bool uses_workspace_ = false;
  std::once_flag prepared_;
};

std::shared_ptr<OneDnnMatmul> shared_matmul(const SharedLibrary& library,
                                            const MatmulProblem& problem) {
  struct Described {
    MatmulProblem problem;
    std::weak_ptr<OneDnnMatmul> matmul;
  };
  static std::mutex mutex;
  static std::vector<Described> described;
  const std::lock_guard lock(mutex);
  std::erase_if(described, [](const Described& entry) { return entry.matmul.expired(); });
  const auto known = std::ranges::find(described, problem, &Described::problem);
  std::shared_ptr<OneDnnMatmul> matmul = known == described.end() ? nullptr : known->matmul.lock();
  if (!matmul) {
    matmul = std::make_shared<OneDnnMatmul>(library, problem);
    described.push_back({problem, matmul});
  }
  return matmul;
}

// Some of oneDNN's kernels saturate the sums of pairs of bytes, and others pass totals through f32.
// This multiplies a corner of the problem, with values that show both.
bool sums_exactly(const SharedLibrary& library, MatmulProblem problem) {
  constexpr std::int64_t most_extent = 32;
  constexpr std::int8_t value = 127;
  const auto cut = [](MatmulOperand& operand, std::int64_t rows, std::int64_t columns) {
    const bool is_row_major = operand.strides[2] == 1;
    operand.shape = {1, rows, columns};
    operand.strides = {rows * columns, is_row_major ? columns : 1, is_row_major ? 1 : rows};
  };
  const std::int64_t k = problem.left.shape[2];
  const std::int64_t rows = std::min(problem.result.shape[1], most_extent);
  const std::int64_t columns = std::min(problem.result.shape[2], most_extent);
  cut(problem.left, rows, k);
  cut(problem.right, k, columns);
  cut(problem.result, rows, columns);
  problem.threads = 1;
  OneDnnMatmul corner(library, problem);
  if (corner.implementation().starts_with("ref")) {
    return false;
  }
  corner.prepare();

  // An odd number of terms makes an odd sum, which f32 cannot hold past 2^24.
  const std::int64_t terms = k - (k % 2 == 0 ? 1 : 0);
  std::vector<std::int8_t> left(rows * k, value);
  std::vector<std::int8_t> right(k * columns, value);
  for (std::int64_t row = 0; terms < k && row < rows; ++row) {
    left[row * problem.left.strides[1]] = 0;
  }
  std::vector<std::int32_t> sums(rows * columns);
  std::vector<Descriptor> workspace(corner.workspace_bytes() / sizeof(Descriptor) + 1);
  corner.run({left.data(), right.data(), sums.data(), nullptr, workspace.data()}, 1);
  return std::ranges::count(sums, static_cast<std::int32_t>(terms * value * value)) ==
         std::ssize(sums);
}

}  // namespace

Refusable<std::shared_ptr<Matmul>> describe_matmul(
    const MatmulProblem& problem, const std::vector<std::string>& library_folders) {
  const std::optional<SharedLibrary> library =
      SharedLibrary::open({"libdnnl.so.3", "libdnnl.so.2"}, library_folders);
  if (!library) {
    return refuse("oneDNN is not installed (on Debian or Ubuntu: apt install libdnnl-dev)");
  }
  std::shared_ptr<OneDnnMatmul> matmul = shared_matmul(*library, problem);
  if (matmul->implementation().starts_with("ref")) {
    return refuse("oneDNN has no fast code on this CPU for {} operands with these strides",
                  name_of(problem.left.dtype));
  }
  if (matmul->implementation().starts_with("gemm") && problem.left.dtype == DType::bf16 &&
      problem.left.shape[2] % 2 != 0) {
    return refuse("over an odd K, oneDNN's bf16 gemm can turn an infinity into NaN");
  }
  if (problem.left.dtype == DType::i8 && !sums_exactly(*library, problem)) {
    return refuse("oneDNN's sums of i8 are not exact on this CPU");
  }
  return std::shared_ptr<Matmul>(std::move(matmul));
}

}  // namespace rabbet::cpu
