// Prints one scalar program as the struct that kernels/common/program.h describes.
#pragma once

#include <string>
#include <string_view>

#include "emit/emit.h"

namespace rabbet::emit {

// Adds to `arguments` each number that the struct reads from the kernel's words.
std::string print_program(std::string_view name, const ir::Kernel& kernel,
                          const ir::Program& program, int width, const EmitOptions& options,
                          ArgumentWords& arguments);

}  // namespace rabbet::emit
