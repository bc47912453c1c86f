# Writes the source of runtime::kernel_headers from the headers under a folder.
#
#   cmake -DKERNELS=<folder> -DOUTPUT=<file> -P embed_kernels.cmake

file(GLOB_RECURSE paths RELATIVE "${KERNELS}" "${KERNELS}/*.h" "${KERNELS}/*.cuh")
set(entries "")
foreach(path IN LISTS paths)
  file(READ "${KERNELS}/${path}" text)
  string(APPEND entries "    {\"${path}\", R\"embedded(${text})embedded\"},\n")
endforeach()

file(WRITE "${OUTPUT}" "// Generated from kernels/ by cmake/embed_kernels.cmake.
#include \"runtime/kernel_headers.h\"

namespace rabbet::runtime {

static const KernelHeader embedded[] = {
${entries}};

std::vector<KernelHeader> kernel_headers(std::string_view target) {
  std::vector<KernelHeader> headers;
  for (const KernelHeader& header : embedded) {
    const std::string_view folder = header.path.substr(0, header.path.find('/'));
    if (folder == \"common\" || folder == target) {
      headers.push_back(header);
    }
  }
  return headers;
}

}  // namespace rabbet::runtime
")
