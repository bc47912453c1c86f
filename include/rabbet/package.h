// Running an exported package, with no Python, compiler or cache (docs/export.md).
//
//   const rabbet::Package package = rabbet::load("model.rbt");
//   rabbet::Tensors outputs = package.run({{"x", rabbet::borrow(DType::f32, {8, 64}, data)}});
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "rabbet/compile.h"
#include "rabbet/dtype.h"

namespace rabbet {

// Its elements are contiguous, in row-major order.
struct Tensor {
  DType dtype;
  std::vector<std::int64_t> shape;
  std::shared_ptr<void> data;
  bool on_gpu = false;
};

using Tensors = std::map<std::string, Tensor>;

// A tensor over memory that the caller keeps alive.
Tensor borrow(DType dtype, std::vector<std::int64_t> shape, const void* data, bool on_gpu = false);

// The tensors lie in a read-only mapping of the file.
Tensors read_safetensors(const std::filesystem::path& path);
// The file appears whole or not at all.
void write_safetensors(const std::filesystem::path& path, const Tensors& tensors);

// Both ends are included.
struct SizeRange {
  std::int64_t least, most;
};

struct PackageInput {
  std::string name;
  DType dtype;
  std::vector<SizeRange> shape;
};

struct LoadOptions {
  int device_index = 0;
  std::vector<std::string> library_folders;  // searched for cuBLASLt
};

// Safe to share. Each function throws Error for inputs that the package does not take.
class Package {
 public:
  // Such as "cpu:avx2" or "cuda:sm_90a".
  const std::string& target() const;
  const std::vector<PackageInput>& inputs() const;
  const std::vector<std::string>& output_names() const;
  const std::map<std::string, std::string>& metadata() const;

  // On a GPU, inputs in the host's memory are copied there, and the outputs are then copied back.
  Tensors run(const Tensors& inputs, const Host& host = {}) const;

  // The dtype and shape of each output, with no data. It reads no input's data.
  Tensors outputs_for(const Tensors& inputs) const;
  // Writes to the caller's memory. Every tensor is on the package's device and aligned to 16 bytes,
  // and no output overlaps another tensor. On a GPU it returns without waiting for the stream if
  // `host.allocate` is set, whose memory must then be safe to drop while that stream uses it.
  void run_into(const Tensors& inputs, const Tensors& outputs, const Host& host = {}) const;

 private:
  friend Package load(const std::filesystem::path& path, const LoadOptions& options);

  class State;
  explicit Package(std::shared_ptr<State> state);

  std::shared_ptr<State> state_;
};

// A package holds native code, which this runs: load only one that you trust. Throws Error if the
// file is cut off or damaged, has a newer format, or is for a device that is not here.
Package load(const std::filesystem::path& path, const LoadOptions& options = {});

}  // namespace rabbet
