// Blocks that work together through one another's shared memory. A cluster of one is a plain block,
// and is all that GPUs before sm_90 have.
#pragma once

#include "cuda/lanes.h"

namespace rabbet {

template <int size>
struct Cluster {
  RABBET_FUNCTION static int rank() { return blockIdx.x % size; }

  // The place in another block's shared memory that `own` is in this one's. That block must be
  // known to have started, and must not end before the access is done.
  template <class T>
  RABBET_FUNCTION static T* in_block(int rank, T* own) {
    if constexpr (size > 1) {
      asm("mapa.u64 %0, %0, %1;" : "+l"(own) : "r"(rank));
    }
    return own;
  }

  // The two halves of a barrier that says nothing about memory.
  RABBET_FUNCTION static void arrive() {
    if constexpr (size > 1) {
      asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
    }
  }
  RABBET_FUNCTION static void wait() {
    if constexpr (size > 1) {
      asm volatile("barrier.cluster.wait;" ::: "memory");
    }
  }

  // After this, each thread sees what any other wrote before it.
  RABBET_FUNCTION static void synchronize() {
    if constexpr (size > 1) {
      asm volatile("barrier.cluster.arrive;\nbarrier.cluster.wait;" ::: "memory");
    } else {
      __syncthreads();
    }
  }
};

}  // namespace rabbet
