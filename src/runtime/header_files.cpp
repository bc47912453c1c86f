#include "runtime/header_files.h"

#include "runtime/kernel_headers.h"
#include "support/files.h"

namespace rabbet::runtime {

void write_kernel_headers(std::string_view target, const std::filesystem::path& folder) {
  for (const KernelHeader& header : kernel_headers(target)) {
    write_file(folder / header.path, header.text);
  }
}

}  // namespace rabbet::runtime
