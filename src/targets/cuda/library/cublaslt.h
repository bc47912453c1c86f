// cuBLASLt, opened at run time, and a call of it with its descriptors prepared.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "runtime/device.h"
#include "targets/cuda/compiler.h"
#include "targets/cuda/library/call.h"

namespace rabbet::cuda {

// Opens the library when it is first needed, and throws Error then if there is none. Safe to share.
class CublasLt {
 public:
  struct Api;

  explicit CublasLt(LibrarySearch search);
  ~CublasLt();

  // The library's version, or "none" if it is missing.
  std::string version() const;

  // The library's functions and handle. The device must be active.
  const Api& api() const;

 private:
  LibrarySearch search_;
  mutable std::mutex mutex_;
  mutable std::unique_ptr<Api> api_;
};

inline constexpr std::uint64_t most_workspace_bytes = 32 << 20;

// cublasLtMatmulHeuristicResult_t.
struct Algorithm {
  std::array<std::uint64_t, 8> opaque;
  std::size_t workspace_bytes;
  int status;
  float waves;
  std::array<int, 4> reserved;
};

// Everything here needs the device, activated. Safe to share.
class Matmul {
 public:
  Matmul(std::shared_ptr<const CublasLt> library, const BlasCall& call, bool allow_tf32,
         const Fp8Options& fp8 = {});

  // The library's own picks, best first. All accumulate in the compute type, in a fixed order.
  std::vector<Algorithm> algorithms(int most) const;

  void run(const Algorithm& algorithm, std::span<void* const> buffers, void* workspace,
           void* stream) const;

 private:
  using Descriptor = std::shared_ptr<void>;

  Descriptor make_layout(const BlasMatrix& matrix) const;
  template <class T>
  void set(int attribute, T value) const;

  std::shared_ptr<const CublasLt> library_;
  const CublasLt::Api& api_;
  BlasCall call_;
  Fp8Options fp8_;
  Descriptor operation_, a_, b_, c_, d_;
  mutable std::mutex mutex_;  // the operation's descriptor holds addresses
};

}  // namespace rabbet::cuda
