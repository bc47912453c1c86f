// A kernel's programs as code that runs over a tile: its width, its cost, its source, and the call.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "cpu/calls.h"
#include "emit/emit.h"
#include "targets/cpu/machine.h"

namespace rabbet::cpu {

// Columns in a run: as many as leave every value within one vector.
int run_width(const ir::Kernel& kernel, const Machine& machine);

// A bit for each access that is worth moving through transposed squares.
std::uint64_t transposed_accesses(const ir::Program& program, int width);

// Whether two elements may be stored to one place, so that the program must run in order.
bool has_scatter(const ir::Program& program);

// What a tile's first row and first column must be multiples of. Neither exceeds its extent by
// more than rounding up to `width` does.
std::int64_t row_unit(const ir::Program& program, int width);
std::int64_t column_unit(const ir::Program& program, int width);

// For the whole program on one core, with its operands in the cache.
double program_cycles(const ir::Kernel& kernel, const ir::Program& program, int width);

struct TileCode {
  target::Source source;
  emit::ArgumentWords arguments;
};

TileCode generate_tile_code(const ir::Kernel& kernel, int width);

// Compiled tile code.
class TileKernel {
 public:
  TileKernel(std::shared_ptr<target::Binary> binary, emit::ArgumentWords arguments);

  // For one launch. The context must have a place for a fault.
  std::vector<std::int64_t> arguments(std::span<void* const> buffers,
                                      const runtime::LaunchContext& context) const;

  void run(const std::vector<std::int64_t>& arguments, const Tile& tile) const {
    function_(arguments.data(), tile);
  }

 private:
  std::shared_ptr<target::Binary> binary_;
  emit::ArgumentWords arguments_;
  TileFunction* function_;
};

}  // namespace rabbet::cpu
