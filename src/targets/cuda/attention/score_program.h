// Rewrites a link's program into the one that Hopper's attention kernel runs on each score.
#pragma once

#include "ir/kernel.h"

namespace rabbet::cuda::attention {

struct ScaledScores {
  ir::Program program;  // yields each score, but for `scale`
  double scale;         // positive
};

// For an online softmax of the instruction `scores`. It multiplies every score in any case, so it
// takes over a last positive factor.
ScaledScores extract_scores(const ir::Program& link, int scores);

// For an online softmax with this selection of `ir::find_dropping`. The program reads a weight as
// its accumulator.
ir::Program extract_dropout(const ir::Program& link, const ir::Instruction& dropping);

// For a link that yields its weights itself. Each exp(x * scale - c) becomes one multiply-add and
// an exp2.
ir::Program with_binary_exponentials(const ir::Program& link);

}  // namespace rabbet::cuda::attention
