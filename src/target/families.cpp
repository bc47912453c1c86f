#include "target/families.h"

#include <vector>

namespace rabbet::target {
namespace {

std::vector<Family> make_table() {
  using enum fusion::Epilogue;
  using enum fusion::Operands;
  using enum ir::Form;
  constexpr StepKind own = StepKind::own_product;
  constexpr StepKind library = StepKind::library;
  constexpr bool together = false;
  constexpr bool apart = true;

  const std::vector programs{operand_program, saving_operand_program};
  const std::vector chains{chain, reducing_link, online_softmax, side_products};
  const std::vector both{operand_program, saving_operand_program, chain,        reducing_link,
                         online_softmax,  side_products,          operand_loop, loop_parts,
                         narrow_chain};
  constexpr Conditions siblings{.siblings = true};
  constexpr Conditions forms{.forms = true};
  constexpr Conditions siblings_and_forms{.siblings = true, .forms = true};
  constexpr Conditions fallback{.fallback = true};
  constexpr Conditions siblings_fallback{.siblings = true, .fallback = true};

  std::vector<Family> table{
      {"loop", StepKind::loop, {reductions, together, strided, {loop_parts, column_sums}}},
      {"loop_apart", StepKind::loop, {reductions, together, strided, {loop_parts}}, forms},

      {"fused", own, {reductions, together, strided, both}},
      {"stored_operands", own, {reductions, together, strided, chains}, forms},
      {"unchained", own, {reductions, together, strided, programs}, forms},
      {"stored", own, {reductions, together, strided}, forms},
      {"pointwise", own, {pointwise, together, strided, programs}},
      {"stored_pointwise", own, {pointwise, together, strided}, forms},
      {"pointwise_chain", own, {pointwise, together, strided, {side_products}}, forms},
      {"apart", own, {reductions, apart, strided, programs}, siblings},
      {"stored_apart", own, {reductions, apart, strided}, siblings_and_forms},
      {"apart_pointwise", own, {pointwise, apart, strided}, siblings_fallback},
      {"plain", own, {none, apart, strided}, fallback},
      {"aligned", own, {reductions, apart, k_major, {chain, narrow_chain}}, fallback},
      {"padded", own, {reductions, apart, aligned}, fallback},
      {"summed", own, {.as_sums = true}, {.forms = true, .fallback = true}},

      {"library", library, {reductions, apart, dense}},
      {"library_bias", library, {bias, apart, dense}},
      {"library_plain", library, {none, apart, dense}},
      {"library_aligned", library, {reductions, apart, aligned}},
  };
  for (Family& family : table) {
    if (family.kind == own && family.name != "padded") {
      family.rule.forms.push_back(segments);
    }
    if (family.kind == own && family.name != "stored" && !family.needs.fallback) {
      family.rule.forms.push_back(windows);
    }
  }
  return table;
}

}  // namespace

std::span<const Family> families() {
  static const std::vector<Family> table = make_table();
  return table;
}

}  // namespace rabbet::target
