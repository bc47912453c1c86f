// Stores the weights that only one product reads in the layout that the target multiplies from.
//
// The graph then reads each such weight as a view of its panels, so nothing but speed depends on
// whether the target recognises them.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "ir/graph.h"
#include "rabbet/export.h"
#include "target/target.h"

namespace rabbet::driver {

// A weight that a product reads as [K, N], stored as [N / width, K, width].
struct Panels {
  std::string weight;  // its name
  DType dtype;
  std::int64_t k, columns, width;
  std::int64_t k_stride, column_stride;  // in the weight as it is given

  bool operator==(const Panels&) const = default;
};

struct RepackedGraph {
  ir::Graph graph;
  std::vector<std::string> inputs;  // as in ExportedGraph
};

// Adds to `panels`, whose keys are the names of the tensors that the result reads.
RepackedGraph repack_weights(const ExportedGraph& exported, const PackageInterface& interface,
                             const target::Target& target, std::map<std::string, Panels>& panels);

// The bytes of the weight that `pack` reads.
std::int64_t bytes_read(const Panels& panels);

Tensor pack(const Panels& panels, const Tensor& weight);

}  // namespace rabbet::driver
