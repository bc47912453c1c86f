// Plans and compiles small graphs for a GPU that need not be here.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "rabbet/graph.h"
#include "target/choice.h"
#include "targets/cuda/cubin.h"

namespace rabbet::cuda::testing {

// The graph must form one region.
class Planned {
 public:
  explicit Planned(const Graph& graph, const std::string& architecture = "sm_90a",
                   const std::vector<ir::Form>& forms = {});

  // The best choice, legal or not, whose name has this in it. Throws if there is none.
  const target::Choice& choice(const std::string& name_part = "") const;

  // The choice's generated code, all in one string.
  std::string source(const std::string& name_part = "") const;

  // One for each of the choice's generated kernels. Throws if one does not compile.
  std::vector<std::shared_ptr<Cubin>> compile(const std::string& name_part) const;

 private:
  std::unique_ptr<target::Target> target_;
  std::vector<target::Choice> choices_;
};

bool has_nvrtc();

}  // namespace rabbet::cuda::testing
