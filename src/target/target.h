// The interface that a target implements.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ir/kernel.h"
#include "runtime/device.h"
#include "runtime/launch_description.h"
#include "support/refusable.h"

namespace rabbet::runtime {
class KernelCache;
}

namespace rabbet::target {

enum class StepKind { own_product, loop, library, host };

// "template", "loop", "library" or "host".
std::string_view name_of(StepKind kind);

// Generated code for one kernel. It names its entry point itself, and equal text is equal code.
struct Source {
  std::string entry;
  std::string text;
};

// The hash that names a source in a plan and among the binaries of a process.
std::string key_of(const Source& source);

// A compiled source; each target knows its own kind. Making one needs no device.
class Binary {
 public:
  virtual ~Binary() = default;
  // The machine code that `Target::open` takes. It is empty if the target has no packages.
  virtual std::string_view code() const { return {}; }
};

// A binary as a package holds it.
struct Code {
  std::string entry;
  std::string_view bytes;
};

// One for each source of a launch, in the same order.
using Binaries = std::span<const std::shared_ptr<Binary>>;

struct Generated {
  std::vector<Source> sources;  // none for a call of a library that is already compiled
  runtime::LaunchDescription launch;
};

// One way to run a kernel.
struct Candidate {
  std::string name;  // stable from shape to shape, such as "pingpong_128x128_cluster2x1"
  StepKind kind;
  std::string rejected;  // why it cannot run this kernel; if set, nothing below counts
  double estimated_microseconds = 0;
  std::int64_t workspace_bytes = 0;
  bool needs_verifying = false;  // never taken until it has been checked on the user's device
  std::function<Generated()> generate;
  bool slow_to_compile = false;  // takes part only under Tune::full
};

using KernelPtr = std::shared_ptr<const ir::Kernel>;

struct TargetOptions {
  std::string architecture;  // what follows the colon in "cuda:sm_90a"; empty asks the device
  int device_index = 0;
  int threads = 0;  // on the CPU; 0 is OpenMP's default
  bool allow_tf32 = false;
  // Folders to search for the vendor's libraries, after the copies already in the process.
  std::vector<std::string> library_folders;
  // The kernel cache's folder, for a target that must compile code to reach its device.
  std::string kernel_folder;
  // Whether launches must run at other sizes and on other machines of the architecture, with no
  // library that the target can do without.
  bool for_package = false;
};

class Target {
 public:
  virtual ~Target() = default;

  // Whether its own kernels run this form. Fusion refuses any other (`fusion::check_forms`), so no
  // function here is given one, and the library's functions are given none of these forms.
  virtual bool runs(ir::Form /*form*/) const { return false; }
  // Whether an online softmax that it runs may lie between products of more than 16 bits.
  virtual bool runs_wide_softmax() const { return false; }
  // Whether its kernels or its library may multiply in this 8-bit dtype. If not, they are given no
  // such product, and if they refuse one, it runs in wider floats too (`SplitRule::widened`).
  virtual bool multiplies_in(DType /*dtype*/) const { return false; }
  // If it is not 0, a right operand [K, N] is read fastest from memory that is [N / width, K,
  // width].
  virtual std::int64_t weight_panel_width(DType /*dtype*/) const { return 0; }

  // The catalogue of our own kernels as it applies to this one, rejected entries included, in any
  // order. A loop kernel always has a candidate that is not rejected.
  virtual std::vector<Candidate> own_candidates(const KernelPtr& kernel) const = 0;

  // Library calls that compute exactly this product and its programs, best first, or a rejected
  // entry that says why none does.
  virtual std::vector<Candidate> library_candidates(const KernelPtr& kernel) const = 0;

  // Whether the library has an epilogue for the kernel's program. It is cheap and needs no device.
  virtual bool library_accepts(const ir::Kernel& kernel) const = 0;

  // Whether the library's products may write over what their epilogue adds.
  virtual bool library_adds_in_place() const { return false; }

  // Block sizes worth trying if the kernel's reductions were left to a second kernel to finish:
  // tile extents for a product, and for a loop kernel whatever fills the device. Often none.
  virtual std::vector<std::int64_t> partial_blocks(const ir::Kernel& kernel) const = 0;

  // Numbers of equal pieces of K that would fill the device better than its own product does.
  virtual std::vector<std::int64_t> k_pieces(const ir::Kernel& /*kernel*/) const { return {}; }

  // Compiles in parallel through the cache. One source's failure is a refusal that holds the
  // compiler's message; a missing compiler throws Error. `poll` is called now and then on this
  // thread, and may throw to stop the work.
  virtual std::vector<Refusable<std::shared_ptr<Binary>>> compile(
      std::span<const Source> sources, runtime::KernelCache& cache,
      const std::function<void()>& poll) const = 0;

  // Whether `compile` would find this source's binary in the cache. False is always allowed.
  virtual bool is_cached(const Source& /*source*/, const runtime::KernelCache& /*cache*/) const {
    return false;
  }

  // Prepares a described launch, which this process or an earlier one generated for this device.
  // Needs the device, activated; throws Error if the launch cannot run on it.
  virtual std::shared_ptr<runtime::Launch> load(const runtime::LaunchDescription& launch,
                                                Binaries binaries) const = 0;

  // What follows the colon in the name of a target that runs this one's binaries.
  virtual std::string architecture() const { return {}; }

  // Makes binaries of their code, with no compiler. Throws Error if one cannot run here.
  virtual std::vector<std::shared_ptr<Binary>> open(std::span<const Code> codes) const;

  // Null if the target only plans and compiles, as "cuda:sm_90a" does without such a GPU.
  virtual const runtime::Device* device() const = 0;
};

}  // namespace rabbet::target
