// Takes apart a softmax over scores that have sinks concatenated to each row.
#pragma once

#include "passes/editor.h"

namespace rabbet::passes {

// Finds a concat along the last axis that an exponential and a slice take to a product. The work
// on it is done piece by piece, and a row's maximum and sum are combined from the pieces' own.
// Returns whether it has found one.
bool split_sinks(Editor& editor);

}  // namespace rabbet::passes
