// Prints the parts of a loop kernel so that those with one program share its code, whatever their
// sizes, constants and buffers.
#pragma once

#include <string>
#include <vector>

#include "emit/emit.h"

namespace rabbet::emit {

// One part as a kernel of its own, with what its target has settled for it.
struct PartToEmit {
  const ir::Kernel* kernel;
  EmitOptions options;
  std::string configuration;  // the target's own text; parts share code only if theirs are equal
};

struct SharedProgram {
  std::string source;  // as EmittedPrograms::source
  int first_part;
  // For each of ArgumentWords::sizes: whether it is a constant with one value in all these parts.
  std::vector<bool> is_common;
};

struct EmittedPart {
  int program;
  ArgumentWords arguments;
};

struct EmittedParts {
  std::vector<SharedProgram> programs;
  std::vector<EmittedPart> parts;
};

// Sizes are literals where all the parts of a program agree on them. Float constants are always
// arguments, so that a new learning rate gives the same source.
EmittedParts emit_parts(const std::vector<PartToEmit>& parts);

}  // namespace rabbet::emit
