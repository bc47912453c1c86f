// The simplifier's rewrite rules. Each keeps every value, NaN, infinity and signed zero included.
#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "passes/editor.h"

namespace rabbet::passes {

// An equal value, or nothing if the rule does not fit.
using Rewritten = std::optional<ir::ValueId>;

// Looks at the node of `value`, whose operands are in their simplest form already.
using RuleFunction = Rewritten(Editor& editor, ir::ValueId value);

struct Rule {
  std::string_view name;
  RuleFunction* apply;
};

// The rules, in the order in which they are tried.
std::span<const Rule> rules();

// Extents of 0 and 1, in extent_rules.cpp.
RuleFunction empty_value, reduce_nothing, reduce_one, order_one, product_with_k_zero,
    product_with_k_one, concat_without_empty_pieces, scatter_nothing, gather_from_nothing;

// Views, in view_rules.cpp. An expand moves to the end of a chain wherever it can.
RuleFunction identity_view, reshape_of_reshape, permute_of_permute, permute_of_unit_axes,
    expand_of_expand, slice_of_slice, view_of_expand, slice_of_concat,
    product_with_one_right_matrix;

// Elementwise operations, in map_rules.cpp and fold_constants.cpp.
RuleFunction same_dtype, widen_and_narrow, neutral_operand, decided_comparison, decided_select,
    map_of_expands, fold_constants, narrow_extreme, add_and_subtract;

}  // namespace rabbet::passes
