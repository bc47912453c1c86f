// Evaluates one scalar program over its whole space, an instruction at a time.
#pragma once

#include <map>
#include <vector>

#include "fusion/simulated_memory.h"

namespace rabbet::fusion {

// What a program is given. Everything has one element for each point of its space, row-major.
struct Surroundings {
  std::vector<std::vector<double>> accumulators;
  std::vector<bool> visited;  // empty if every point is
  // The final total of each row, for each `Running` of the link before.
  std::map<int, std::vector<double>> carried;
};

// What a program hands on.
struct Yielded {
  std::vector<interpreter::Tensor> values;  // one for each yield
  std::map<int, std::vector<double>> totals;
};

// Its stores are only added to `launch.writes`.
Yielded simulate_program(const ir::Program& program, Surroundings surroundings, Launch& launch);

}  // namespace rabbet::fusion
