// Which of a region's choices may be taken, and which of those are worth measuring.
#pragma once

#include <span>
#include <vector>

#include "target/choice.h"

namespace rabbet::tune {

enum class Preference {
  any,
  templates,  // the most fused own product, if there is one
  library,    // the most fused library call, if there is one
  unfused,    // the least fused library call, or else own product: for the tuner's references
};

// As storing the scores of a long attention does.
bool takes_much_more_memory(const target::Choice& choice, const target::Choice& other);

bool needs_verifying(const target::Choice& choice);

// These take and give positions in `choices`, which are in the order of their estimates.

// The choices that are not rejected and suit the preference.
std::vector<int> eligible_choices(std::span<const target::Choice> choices, Preference preference,
                                  bool can_verify);

// The best of each kind and of each promising family, and then the next by estimate: about
// `breadth` own products, which are slow to compile, and a few others.
std::vector<int> shortlist(std::span<const target::Choice> choices, std::span<const int> eligible,
                           int breadth);

}  // namespace rabbet::tune
