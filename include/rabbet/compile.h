// Compiling a graph and running the result.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "rabbet/graph.h"
#include "rabbet/report.h"

namespace rabbet {

enum class Tune { off, fast, full };
enum class Choices { all, templates, library };

struct Options {
  Tune tune = Tune::fast;
  Choices choices = Choices::all;
  std::string target = "cpu";  // or "cuda" or "sycl"; "cuda:sm_90a" plans without a GPU
  int sibling_limit = 4;
  bool strict = false;  // an operation left to the host is an error

  int device_index = 0;
  bool allow_tf32 = false;
  std::vector<std::string> library_folders;  // searched for NVRTC, cuBLASLt and oneDNN
  // If positive, an intermediate value of at least this many bytes is an allocation and not part of
  // the arena, so that a host can lend its memory only while it is live.
  std::int64_t own_allocation_bytes = 0;
  // If positive, a product of at least this many columns is computed an eighth at a time, provided
  // that its elements are only reduced or multiplied again.
  std::int64_t chunked_columns = 0;

  // Sets tune, choices, target, sibling_limit or strict from text, as in set("tune", "full").
  // Throws Error with the known names or values if either is unknown.
  void set(const std::string& name, const std::string& value);
};

// What the caller lends to planning and to a run.
struct Host {
  void* stream = nullptr;
  int threads = 0;  // on the CPU; 0 is OpenMP's default
  // Device memory for tuning. Optional.
  std::function<std::shared_ptr<void>(std::size_t bytes)> allocate;
  // Called now and then while planning, on the calling thread. It may throw to stop the work.
  std::function<void()> poll;
  std::function<void(const std::string& message)> warn;  // optional; the default prints
};

// A tensor as a plan sees it.
struct TensorPlace {
  enum class Memory { input, allocation, arena, call_result };
  Memory memory;
  int index;  // of the input, allocation or call result; 0 in the arena
  DType dtype;
  std::vector<std::int64_t> shape, strides;
  std::int64_t offset;  // in elements, from the first one of that tensor or the arena's start
  bool whole;           // it is that input, allocation or call result as it stands
};

struct HostCall {
  int id;  // as given to Graph::call
  std::vector<TensorPlace> operands;
  std::vector<TensorPlace> results;  // with the strides that they must have, 16-byte aligned
};

struct RunArguments {
  std::span<void* const> inputs;
  std::span<void* const> allocations;  // 16-byte aligned
  void* arena = nullptr;               // arena_bytes(), 256-byte aligned; null is slow but works
  void* stream = nullptr;
  int threads = 0;
  // Runs calls()[call] and writes the address of each of its results.
  std::function<void(int call, std::span<void*> results)> call;
  // Says that no later step reads this call result, and no output shares its memory.
  std::function<void(int call_result)> release;

  // Optional, so that allocations can take the memory that inputs give up. `release_input` says
  // that no later step reads an input that an earlier one did, and that no output shares it.
  std::function<void(int input)> release_input;
  // Asks for an allocation before the first step that uses it. The host puts its address in the
  // array behind `allocations`.
  std::function<void(int allocation)> allocate;

  // Optional, for a profiler. Called before each kernel; the result is dropped after its launch.
  std::function<std::shared_ptr<void>(const StepReport& step)> trace;

  // Optional. Says that no later step uses an allocation that holds an intermediate value.
  std::function<void(int allocation)> release_allocation;

  // Optional, and called before `allocate`. The step that first writes the allocation is the last
  // to read the input, and reads each element only where it writes. They have one dtype and size,
  // so if nothing else needs the input's memory, the host may use it for the allocation. Of
  // the offers for one input, or for one allocation, it may accept only one.
  std::function<void(int allocation, int input)> offer_input;
};

// A graph planned for one set of sizes and alignments. Several threads may run it at once.
class Executable {
 public:
  virtual ~Executable() = default;

  // The tensors that the caller allocates for each run; outputs are views of these or of inputs.
  virtual const std::vector<TensorPlace>& allocations() const = 0;
  virtual const std::vector<TensorPlace>& outputs() const = 0;
  virtual const std::vector<HostCall>& calls() const = 0;
  virtual std::int64_t arena_bytes() const = 0;
  virtual Report report() const = 0;

  // False if it was planned for a device that is not here.
  virtual bool can_run() const = 0;
  virtual void run(const RunArguments& arguments) const = 0;
};

// How long `Function::plan` may take for new sizes, once the function has one tuned plan. What it
// does not wait for is done in the background (rabbet/background.h), and a later call finds that.
// With Tune::off, and with SYCL, it always waits.
enum class Wait {
  for_tuning,
  // Times nothing. The plan may be a stand-in, made of choices that were checked at other sizes.
  for_kernels,
  // Also compiles nothing, unless the stream is being captured. The plan is null if the kernels of
  // no stand-in are there.
  never,
};

// A graph with its options, and a bounded cache of the plans made for it. Safe to share.
class Function {
 public:
  // Checks the graph and the options; plans nothing yet.
  Function(const Graph& graph, Options options);

  // The plan for these values of the graph's size variables and for inputs at these addresses, of
  // which only the alignment and the overlap count. No addresses means aligned and apart.
  std::shared_ptr<const Executable> plan(std::span<const std::int64_t> sizes,
                                         std::span<void* const> inputs, const Host& host = {},
                                         Wait wait = Wait::for_tuning) const;

  // Compiles and checks, in one batch, the kernels that stand-ins lack at each of these sizes.
  // Sizes at which the graph cannot be planned are passed over. It does nothing while `plan`
  // would wait for tuning in any case.
  void prepare(std::span<const std::vector<std::int64_t>> sizes, const Host& host = {}) const;

  // Does now, on this thread, all that `plan` has left to the background.
  void finish_tuning(const Host& host = {}) const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace rabbet
