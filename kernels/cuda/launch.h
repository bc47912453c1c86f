// What a kernel owes to the one before it and to the host.
#pragma once

#include "cuda/lanes.h"

namespace rabbet {

// A kernel may start while the one before it still runs. Every kernel calls this before it reads or
// writes global memory, even if it has nothing to do, so that kernels end in order.
RABBET_FUNCTION void wait_for_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// The next kernel may start, up to its own wait, once every block has called this or ended.
RABBET_FUNCTION void let_next_kernel_start() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// An assertion names the fault but is an external call, which rules out `setmaxnreg`. So does a
// trap, in effect: the assembler then leaves the extra registers unused. A bad write does not.
enum class Stop { assertion, bad_write };

// Records the fault where the host asked for it, or else stops the device.
template <Fault fault, Stop stop = Stop::assertion, class Arguments>
RABBET_FUNCTION void raise(const Arguments& arguments) {
  if (arguments.word[0] != 0) {
    *reinterpret_cast<int*>(arguments.word[0]) = static_cast<int>(fault);
  } else if constexpr (stop == Stop::bad_write) {
    *static_cast<volatile int*>(nullptr) = 0;
  } else {
    __assertfail("index out of range", "rabbet", 0, "a generated kernel", 1);
  }
}

}  // namespace rabbet
