// What the stages of an export share.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "driver/export/repack_weights.h"
#include "package/formula_table.h"
#include "package/package_file.h"
#include "package/size_set.h"
#include "rabbet/compile.h"
#include "tune/compilation.h"

namespace rabbet::driver {

struct Draft {
  Draft(const std::vector<SizeRange>& sizes, Options options, Host host);

  // Such as "ids [3, 17], mask [3, 17]".
  std::string describe(const package::Sizes& sizes) const;

  Options options;
  Host host;
  tune::Compilation compilation;
  // Planning uses the formulas of `table`. The parts have the numbers that `stored` gives them.
  package::FormulaTable table;
  package::FormulaCopier stored{table.formulas()};
  package::PackageParts parts;
  std::map<std::string, std::int64_t> weight_bytes_read;  // by name
  std::map<std::string, Panels> panels;  // of the weights that are repacked, by their new names
};

}  // namespace rabbet::driver
