// Reads the graph that a command works on.
#pragma once

#include <cstdint>
#include <vector>

#include "rabbet/graph.h"
#include "request.h"

namespace rabbet::cli {

struct Program {
  Graph graph;
  std::vector<std::int64_t> sizes;  // the examples, but for those that the request sets
};

Program read_program(const Request& request);

}  // namespace rabbet::cli
