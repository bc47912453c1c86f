// What a package holds besides weights and kernels. These structs, with the names of their fields,
// are part of the package format: see `package_format` before changing one.
//
// A list of *conditions* holds at the sizes where none of its formulas is 0. Of several schedules,
// or several variants of a region, the first whose conditions hold is the one to run.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "package/formula.h"
#include "rabbet/package.h"
#include "runtime/launch_description.h"

namespace rabbet {
RABBET_DESCRIBE(SizeRange, least, most);
}

namespace rabbet::package {

// The inputs tell it: the extent of `input` along `axis` is `scale * size + offset`.
struct DynamicSize {
  SizeRange range;
  int input, axis;
  std::int64_t scale, offset;
};

struct Input {
  std::string name;
  DType dtype;
  std::vector<FormulaId> shape;
};

struct Weight {
  std::string name;  // of its tensor in the file
  bool on_host;      // a GPU's kernels take it by value
};

struct Index {
  std::string target;     // with its architecture
  std::string processor;  // that CPU kernels are for, as `uname -m` names it; empty for a GPU
  std::vector<Formula> formulas;
  std::vector<DynamicSize> sizes;
  std::vector<Input> inputs;
  std::vector<Weight> weights;
  std::vector<std::string> output_names;
  std::vector<std::string> kernel_entries;
  std::vector<std::vector<FormulaId>> schedule_conditions;
};

struct Buffer {
  enum class Kind { input, weight, output, scratch };
  Kind kind;
  int index;  // of the input, the weight or the output
  FormulaId scratch_bytes;
};

struct RegionRun {
  int region;
  std::vector<int> buffers;        // the region's inputs, then its outputs
  std::vector<FormulaId> offsets;  // in each of those, in bytes
  std::vector<std::string> lines;  // of the model, that can raise a fault here
};

struct Output {
  DType dtype;
  std::vector<FormulaId> shape;
};

struct Schedule {
  std::vector<Buffer> buffers;
  std::vector<RegionRun> steps;
  std::vector<Output> outputs;
};

// Among a launch's parameters, a record with just this field stands for that formula's value.
inline constexpr std::string_view formula_field = "formula";

struct Launch {
  std::string name;
  std::vector<int> kernels;
  runtime::LaunchDescription description;
  std::vector<int> buffers;  // the region's count first, then the variant's temporaries
  std::int64_t workspace_bytes;
};

// How a region runs at some of its sizes.
struct Variant {
  std::vector<FormulaId> conditions;
  std::vector<FormulaId> temporary_bytes;
  std::vector<Launch> launches;
};

using Region = std::vector<Variant>;

RABBET_DESCRIBE_ENUM(Formula::Op, constant, size, add, multiply, divide, modulo, min, max, gcd,
                     equal, less);
RABBET_DESCRIBE(Formula, op, left, right);
RABBET_DESCRIBE(DynamicSize, range, input, axis, scale, offset);
RABBET_DESCRIBE(Input, name, dtype, shape);
RABBET_DESCRIBE(Weight, name, on_host);
RABBET_DESCRIBE(Index, target, processor, formulas, sizes, inputs, weights, output_names,
                kernel_entries, schedule_conditions);
RABBET_DESCRIBE_ENUM(Buffer::Kind, input, weight, output, scratch);
RABBET_DESCRIBE(Buffer, kind, index, scratch_bytes);
RABBET_DESCRIBE(RegionRun, region, buffers, offsets, lines);
RABBET_DESCRIBE(Output, dtype, shape);
RABBET_DESCRIBE(Schedule, buffers, steps, outputs);
RABBET_DESCRIBE(Launch, name, kernels, description, buffers, workspace_bytes);
RABBET_DESCRIBE(Variant, conditions, temporary_bytes, launches);

}  // namespace rabbet::package
