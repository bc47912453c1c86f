#include "ir/loop_parts.h"

#include <algorithm>
#include <functional>
#include <unordered_map>

namespace rabbet::ir {
namespace {

// Builds a kernel from parts, and gives it each buffer that they use once.
class LoopBuilder {
 public:
  // `position_of` gives the position in the longer list of a buffer of `from`.
  template <class PositionOf>
  void add(Part part, const Kernel& from, PositionOf position_of) {
    for (Access& access : part.program.accesses) {
      const int position = position_of(access.buffer);
      const auto [number, is_new] =
          numbers_.try_emplace(position, static_cast<int>(numbers_.size()));
      if (is_new) {
        loop_.buffers.push_back(position);
        loop_.kernel.buffers.push_back(from.buffers[access.buffer]);
      }
      access.buffer = number->second;
    }
    loop_.kernel.parts.push_back(std::move(part));
  }

  BoundLoop finish(std::string name) && {
    loop_.kernel.name = std::move(name);
    return std::move(loop_);
  }

 private:
  BoundLoop loop_;
  std::unordered_map<int, int> numbers_;
};

}  // namespace

BoundLoop join_loops(std::vector<BoundLoop> loops) {
  const auto instructions = [](const BoundLoop& loop) {
    return loop.kernel.parts.front().program.instructions.size();
  };
  std::string name = std::ranges::max_element(loops, {}, instructions)->kernel.name;
  LoopBuilder builder;
  for (BoundLoop& loop : loops) {
    for (Part& part : loop.kernel.parts) {
      builder.add(std::move(part), loop.kernel, [&](int buffer) { return loop.buffers[buffer]; });
    }
  }
  return std::move(builder).finish(std::move(name));
}

std::vector<BoundLoop> separate_parts(const Kernel& kernel) {
  std::vector<BoundLoop> loops;
  for (const Part& part : kernel.parts) {
    LoopBuilder builder;
    builder.add(part, kernel, std::identity());
    loops.push_back(std::move(builder).finish(kernel.name));
  }
  return loops;
}

bool can_be_loop_part(const Program& program) {
  if (const auto& grouping = program.grouping) {
    const bool fits = grouping->axis == Axis::column ? program.batch * program.rows == 1
                                                     : grouping->size == program.rows;
    if (!fits || summed_rows(program) > 0) {
      return false;
    }
  }
  return std::ranges::all_of(program.instructions, [](const Instruction& instruction) {
    return instruction.as<scalar::Constant>() || instruction.as<scalar::Position>() ||
           instruction.as<scalar::Load>() || instruction.as<scalar::Apply>() ||
           instruction.as<scalar::Reduce>() || instruction.as<scalar::Require>() ||
           instruction.as<scalar::Store>();
  });
}

}  // namespace rabbet::ir
