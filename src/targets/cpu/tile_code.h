// Turns a kernel's programs into code that runs over a tile: chooses the width of their runs,
// estimates their cost, generates the source, and calls the compiled code.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "cpu/calls.h"
#include "emit/emit.h"
#include "targets/cpu/machine.h"

namespace rabbet::cpu {

// Columns in a run: as many as leave every value within one vector. The first is the width that the
// programs of the kernel's parts share, and the second is that of one program that yields.
int run_width(const ir::Kernel& kernel, const Machine& machine);
int run_width(const ir::Kernel& kernel, const ir::Program& program, const Machine& machine);

// A bit for each access that is worth moving through transposed squares.
std::uint64_t transposed_accesses(const ir::Program& program, int width);

// Whether two elements may be stored to one place, so that the program must run in order.
bool has_scatter(const ir::Program& program);

// What a tile's first row and first column must be multiples of. Neither exceeds its extent by
// more than rounding up to `width` does.
Size row_unit(const ir::Program& program, int width);
Size column_unit(const ir::Program& program, int width);

// Cycles on one core, with all memory in the cache: for one run, and for the whole program.
double run_cycles(const ir::Kernel& kernel, const ir::Program& program, int width);
double program_cycles(const ir::Kernel& kernel, const ir::Program& program, int width);

// Whether the program's sweeps should keep the values that later ones need, as EmitOptions::carry.
bool should_carry(const ir::Program& program);

// The initialiser of the program's ProgramConfiguration (kernels/cpu/tile.h).
std::string program_configuration(const ir::Kernel& kernel, const ir::Program& program, int width,
                                  Destination destination);

struct TileCode {
  target::Source source;
  emit::ArgumentWords arguments;
};

// There is a width and a destination for each of ir::programs_of(kernel), and then for each of the
// `variants`, which are as EmitOptions has them.
TileCode generate_tile_code(const ir::Kernel& kernel, const std::vector<int>& widths,
                            const std::vector<Destination>& destinations,
                            const std::vector<ir::Program>& variants = {});

// Compiled tile code with the arguments of one launch.
class BoundPrograms {
 public:
  BoundPrograms(TileFunction* function, std::vector<std::int64_t> arguments)
      : function_(function), arguments_(std::move(arguments)) {}

  void run(const Tile& tile) const { function_(arguments_.data(), tile); }

 private:
  TileFunction* function_;
  std::vector<std::int64_t> arguments_;
};

// Compiled tile code.
class TileKernel {
 public:
  TileKernel(std::shared_ptr<target::Binary> binary, emit::ArgumentWords arguments);

  // The context must have a place for a fault.
  BoundPrograms bind(std::span<void* const> buffers, const runtime::LaunchContext& context) const;

 private:
  std::shared_ptr<target::Binary> binary_;
  emit::ArgumentWords arguments_;
  TileFunction* function_;
};

}  // namespace rabbet::cpu
