// A package on disk: one safetensors file, in which the index, the schedules, the regions and the
// kernels are tensors of bytes beside the weights. docs/export.md gives the layout.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "package/contents.h"
#include "package/safetensors.h"
#include "support/files.h"

namespace rabbet::package {

// A release reads every format up to its own. A format fixes the structs of contents.h, the
// parameters of each kind of launch on the CPU and CUDA, and the way that a launch calls its
// kernels (emit::ArgumentWords, kernels/cpu/calls.h, the parameters of a CUDA kernel). Changing any
// of them takes a new number, and code that still runs the packages in tests/package/stored.
inline constexpr int package_format = 2;

struct PackageParts {
  Index index;
  std::vector<Schedule> schedules;
  std::vector<Region> regions;
  std::vector<std::string_view> kernels;
  std::vector<StoredTensor> weights;
  Metadata metadata;
};

void write_package(const std::filesystem::path& path, const PackageParts& parts);

// As Index::processor, for this machine.
std::string this_processor();

// Schedules and regions are decoded when they are asked for, since one size needs few of them.
class PackageFile {
 public:
  // Throws Error unless the file is a whole, undamaged package of a known format.
  explicit PackageFile(const std::filesystem::path& path);

  const Metadata& metadata() const { return metadata_; }
  const Index& index() const { return index_; }
  Schedule schedule(int number) const;
  Region region(int number) const;
  std::string_view kernel(int number) const;
  // They start at a multiple of `file_alignment`.
  std::string_view bytes_of(const std::string& tensor) const;

 private:
  void read();

  MappedFile file_;
  Metadata metadata_;
  std::map<std::string, std::string_view> tensors_;
  Index index_;
};

}  // namespace rabbet::package
