#include "passes/rules.h"

namespace rabbet::passes {

std::span<const Rule> rules() {
  // The rules after the first meet no empty result but an expanded constant.
  static constexpr Rule table[] = {
      {"empty_value", empty_value},
      {"reduce_nothing", reduce_nothing},
      {"reduce_one", reduce_one},
      {"order_one", order_one},
      {"product_with_k_zero", product_with_k_zero},
      {"product_with_k_one", product_with_k_one},
      {"concat_without_empty_pieces", concat_without_empty_pieces},
      {"scatter_nothing", scatter_nothing},
      {"gather_from_nothing", gather_from_nothing},
      {"identity_view", identity_view},
      {"reshape_of_reshape", reshape_of_reshape},
      {"permute_of_permute", permute_of_permute},
      {"permute_of_unit_axes", permute_of_unit_axes},
      {"expand_of_expand", expand_of_expand},
      {"slice_of_slice", slice_of_slice},
      {"view_of_expand", view_of_expand},
      {"slice_of_concat", slice_of_concat},
      {"product_with_one_right_matrix", product_with_one_right_matrix},
      {"narrow_extreme", narrow_extreme},
      {"same_dtype", same_dtype},
      {"widen_and_narrow", widen_and_narrow},
      {"fold_constants", fold_constants},
      {"neutral_operand", neutral_operand},
      {"add_and_subtract", add_and_subtract},
      {"decided_comparison", decided_comparison},
      {"decided_select", decided_select},
      {"map_of_expands", map_of_expands},
  };
  return table;
}

}  // namespace rabbet::passes
