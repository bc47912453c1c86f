// The text form of a graph, described in docs/ir.md.
//
//   rabbet 1                           # the format's version; may be left out
//   size n = 8                         # a size variable and its example
//   x = input f32[n, 64]
//   w = input f32[1, 64, 32] strides=[0, 1, 64]
//   r = reshape x [1, n, 64]
//   p = contract r, w                  # several: p, q = contract r, w, v dtypes=[f32, bf16]
//   c = constant f32 0.5 [1, n, 32]    # short for a constant, a reshape and an expand
//   m = mul p, c : f32[1, n, 32]       # the type is optional, and checked
//   s = sum m axes=[2]                 # max, min, argmax and the rest likewise
//   t = permute s [1, 0, 2]
//   u = slice t axis=0 start=1 extent=n - 1
//   h = cast u bf16
//   output h
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "ir/graph.h"

namespace rabbet::ir {

enum class TextMode {
  full,        // reads back as the same graph
  key,         // no names, origins or inferred types: equal for equal programs; still reads back
  tuning_key,  // `key` with each varying size rounded up to a power of two; only a name
  sizeless,    // `key` without the value of any varying size; only a name
};

// A varying size that has lost its formula prints as `~8`.
std::string to_text(const Graph& graph, TextMode mode = TextMode::full);

// What the full text calls each value.
std::vector<std::string> value_names(const Graph& graph);

// Throws Error that begins with `file_name:line:column`.
Graph from_text(std::string_view text, std::string_view file_name = "<text>");

}  // namespace rabbet::ir
