#include "emit/emit.h"

#include <algorithm>

#include "emit/print_program.h"
#include "support/fail.h"

namespace rabbet::emit {
namespace {

// Skeletons round extents up to whole tiles, so 32-bit indices keep a bit to spare.
constexpr std::int64_t narrow_index_limit = std::int64_t{1} << 30;

bool is_wide(const Size& size) {
  return size >= narrow_index_limit;
}

// A small index may be a digit of a large one: a position in a broadcast or computed tensor, which
// no buffer holds.
bool is_wide(const ir::Index& index) {
  const auto has_wide_source = [](const ir::Term& term) {
    return is_wide(term.digit.range) || (term.digit.nested && is_wide(*term.digit.nested));
  };
  return is_wide(index.bound()) || std::ranges::any_of(index.terms(), has_wide_source);
}

bool needs_wide_index(const ir::Kernel& kernel) {
  bool wide = false;
  for (const ir::KernelBuffer& buffer : kernel.buffers) {
    wide |= is_wide(buffer.elements);
  }
  for (const ir::Program* program : ir::programs_of(kernel)) {
    wide |= is_wide(program->batch * program->rows * program->columns);
    for (const ir::Access& access : program->accesses) {
      wide |= is_wide(access.offset);
    }
    for (const ir::Instruction& instruction : program->instructions) {
      const auto* position = instruction.as<ir::scalar::Position>();
      wide |= position != nullptr && is_wide(position->index);
    }
  }
  return wide;
}

// "List<Program0, Program1>" for a count of 2.
std::string list_of_programs(std::size_t count) {
  std::string names;
  for (std::size_t i = 0; i < count; ++i) {
    names += fmt::format("{}Program{}", i == 0 ? "" : ", ", i);
  }
  return fmt::format("List<{}>", names);
}

}  // namespace

EmittedPrograms emit_programs(const ir::Kernel& kernel, const EmitOptions& options) {
  ArgumentWords arguments = ArgumentWords::of(kernel);
  std::vector<const ir::Program*> programs = ir::programs_of(kernel);
  for (const ir::Program& variant : options.variants) {
    programs.push_back(&variant);
  }
  std::string definitions;
  for (std::size_t i = 0; i < programs.size(); ++i) {
    const int width = options.widths.empty() ? options.width : options.widths.at(i);
    expect(is_legal_width(*programs[i], width), "a target picks a legal width");
    const std::string name = fmt::format("Program{}", i);
    definitions += print_program(name, kernel, *programs[i], width, options, arguments) + "\n";
  }
  std::string source = fmt::format(
      "using KernelIndex = {};\nusing Index = KernelIndex;\nusing Arguments = Words<{}>;\n\n"
      "{}using Programs = {};\n",
      needs_wide_index(kernel) ? "i64" : "i32", arguments.count(), definitions,
      list_of_programs(kernel.parts.size()));
  if (programs.size() > kernel.parts.size()) {
    source += fmt::format("using AllPrograms = {};\n", list_of_programs(programs.size()));
  }
  return {std::move(source), std::move(arguments)};
}

}  // namespace rabbet::emit
