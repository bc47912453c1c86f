// The PTX instructions for mbarriers, TMA, cp.async, ldmatrix and stmatrix. They take shared memory
// by 32-bit address. All but cp.async, ldmatrix, movmatrix and named barriers need sm_90.
#pragma once

#include "cuda/ops.h"

namespace rabbet {

RABBET_FUNCTION int lane_number() {
  return threadIdx.x % 32;
}

// A TMA descriptor, which the host encodes.
struct alignas(128) TensorMap {
  unsigned char opaque[128];
};

// TMA's 128-byte swizzle repeats every 1024 bytes.
extern __shared__ __align__(1024) unsigned char shared_memory[];

RABBET_FUNCTION unsigned shared_address(int offset) {
  return static_cast<unsigned>(__cvta_generic_to_shared(shared_memory)) + offset;
}

template <class T>
RABBET_FUNCTION T& shared_at(int offset) {
  return *reinterpret_cast<T*>(shared_memory + offset);
}

// The same offset in the shared memory of another CTA of the cluster (distributed shared memory).
RABBET_FUNCTION unsigned address_in_cta(unsigned address, int rank) {
  unsigned remote;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(remote) : "r"(address), "r"(rank));
  return remote;
}

// True in one lane of a converged warp, and always the same one.
RABBET_FUNCTION bool is_elected() {
  unsigned elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }"
               : "=r"(elected));
  return elected != 0;
}

// Waits at a named barrier until this many threads have reached it.
RABBET_FUNCTION void sync_threads(int name, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(name), "r"(threads) : "memory");
}

// Counts as reaching a named barrier, without waiting.
RABBET_FUNCTION void signal_threads(int name, int threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(name), "r"(threads) : "memory");
}

// Orders this thread's earlier accesses to shared memory, reads as well as writes, before what TMA
// or wgmma does there later. Every thread that made such accesses calls this, and only then reaches
// the barrier that hands the memory over. docs/hopper.md lists the places.
RABBET_FUNCTION void fence_async_proxy() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// A phase of an mbarrier ends when all its arrivals, and all the bytes that they expect, are in.
struct Mbarrier {
  unsigned address;

  RABBET_FUNCTION void initialize(int arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals));
  }

  RABBET_FUNCTION void arrive() const {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address) : "memory");
  }

  // Arrives once all of this thread's earlier cp.async copies have landed.
  RABBET_FUNCTION void arrive_after_cp_async() const {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(address) : "memory");
  }

  RABBET_FUNCTION void arrive_in_cta(int rank) const {
    asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(address_in_cta(address, rank))
                 : "memory");
  }

  RABBET_FUNCTION void arrive_expecting(int byte_count) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address),
                 "r"(byte_count)
                 : "memory");
  }

  // Returns once the phase of this parity has ended. Parity 1 counts as ended at the start.
  RABBET_FUNCTION void wait(unsigned parity) const {
    asm volatile(
        "{ .reg .pred p;\n"
        "again: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1;\n"
        "@!p bra again; }" ::"r"(address),
        "r"(parity)
        : "memory");
  }
};

// The `number`th of an array of mbarriers that starts `offset` bytes into shared memory.
RABBET_FUNCTION Mbarrier mbarrier_at(int offset, int number) {
  return {shared_address(offset + number * 8)};
}

// Makes new mbarriers visible to TMA and to every thread that may use them. All threads call this.
template <bool in_cluster>
RABBET_FUNCTION void publish_mbarriers() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  fence_async_proxy();
  __syncthreads();
  if constexpr (in_cluster) {
    asm volatile("barrier.cluster.arrive.relaxed.aligned; barrier.cluster.wait.aligned;" ::
                     : "memory");
  }
}

// Sends a word to another CTA, whose mbarrier counts the four bytes. Both addresses lie in that
// CTA.
RABBET_FUNCTION void st_async(unsigned address, unsigned word, unsigned barrier) {
  asm volatile(
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b32 [%0], %1, [%2];" ::"r"(
          address),
      "r"(word), "r"(barrier)
      : "memory");
}

// The coordinates of a TMA box in its tensor; `inner` is the contiguous axis.
struct BoxCorner {
  int inner, outer, batch;
};

RABBET_FUNCTION void prefetch_tensor_map(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

RABBET_FUNCTION void tma_load(unsigned to, const TensorMap& map, BoxCorner at, Mbarrier barrier) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%2, %3, %4}], [%5];" ::"r"(to),
      "l"(&map), "r"(at.inner), "r"(at.outer), "r"(at.batch), "r"(barrier.address)
      : "memory");
}

// Writes to the same address, and signals the same mbarrier, in each CTA of the mask.
RABBET_FUNCTION void tma_load_multicast(unsigned to, const TensorMap& map, BoxCorner at,
                                        Mbarrier barrier, unsigned short ctas) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
      ".multicast::cluster [%0], [%1, {%2, %3, %4}], [%5], %6;" ::"r"(to),
      "l"(&map), "r"(at.inner), "r"(at.outer), "r"(at.batch), "r"(barrier.address), "h"(ctas)
      : "memory");
}

// In im2col mode TMA loads one pixel of each of several windows. It is given the first window's
// corner, which may lie in the padding, and the pixel's offset from a corner.
struct Pixel {
  int x, y, sample;
};

struct TapOffset {
  unsigned short x, y;
};

RABBET_FUNCTION void tma_load_im2col(unsigned to, const TensorMap& map, int channel, Pixel corner,
                                     TapOffset offset, Mbarrier barrier) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%2, %3, %4, %5}], [%6], {%7, %8};" ::"r"(to),
      "l"(&map), "r"(channel), "r"(corner.x), "r"(corner.y), "r"(corner.sample),
      "r"(barrier.address), "h"(offset.x), "h"(offset.y)
      : "memory");
}

RABBET_FUNCTION void tma_load_im2col_multicast(unsigned to, const TensorMap& map, int channel,
                                               Pixel corner, TapOffset offset, Mbarrier barrier,
                                               unsigned short ctas) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
      ".multicast::cluster [%0], [%1, {%2, %3, %4, %5}], [%6], {%7, %8}, %9;" ::"r"(to),
      "l"(&map), "r"(channel), "r"(corner.x), "r"(corner.y), "r"(corner.sample),
      "r"(barrier.address), "h"(offset.x), "h"(offset.y), "h"(ctas)
      : "memory");
}

RABBET_FUNCTION void tma_store(const TensorMap& map, BoxCorner at, unsigned from) {
  asm volatile(
      "cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%1, %2, %3}], [%4];" ::"l"(&map),
      "r"(at.inner), "r"(at.outer), "r"(at.batch), "r"(from)
      : "memory");
}

RABBET_FUNCTION void commit_tma_stores() {
  asm volatile("cp.async.bulk.commit_group;" ::: "memory");
}

// Waits until the TMA stores of all but this thread's last `pending` commits have read their shared
// memory.
template <int pending>
RABBET_FUNCTION void wait_for_tma_stores() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(pending) : "memory");
}

// Starts a copy from global to shared memory. Unless `inside`, it reads nothing and writes zeros.
template <int bytes>
RABBET_FUNCTION void cp_async(unsigned to, const void* from, bool inside) {
  if constexpr (bytes == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from),
                 "r"(inside ? 16 : 0)
                 : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %3, %2;" ::"r"(to), "l"(from),
                 "r"(inside ? bytes : 0), "n"(bytes)
                 : "memory");
  }
}

// The same for 16 bytes, and it has L2 fetch the 256 around them, which a tile's next copies read.
RABBET_FUNCTION void cp_async_ahead(unsigned to, const void* from, bool inside) {
  asm volatile("cp.async.cg.shared.global.L2::256B [%0], [%1], 16, %2;" ::"r"(to), "l"(from),
               "r"(inside ? 16 : 0)
               : "memory");
}

// Starts a copy of 16 bytes, which reads only the first `bytes` and writes zeros for the others.
RABBET_FUNCTION void cp_async_first(int bytes, unsigned to, const void* from) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(bytes)
               : "memory");
}

RABBET_FUNCTION void commit_cp_async() {
  asm volatile("cp.async.commit_group;" ::: "memory");
}

// Waits until the copies of all but this thread's last `pending` commits have landed.
template <int pending>
RABBET_FUNCTION void wait_for_cp_async() {
  asm volatile("cp.async.wait_group %0;" ::"n"(pending) : "memory");
}

RABBET_FUNCTION void prefetch_line(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

// Four 8x8 matrices of 16-bit elements, laid out as an accumulator is. Lane 8 * i + r gives the
// address of row r of matrix i.
template <class T>
RABBET_FUNCTION void ldmatrix(unsigned address, Packed<T, 2>* pairs) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(pairs[0].word[0]), "=r"(pairs[1].word[0]), "=r"(pairs[2].word[0]),
                 "=r"(pairs[3].word[0])
               : "r"(address)
               : "memory");
}

inline constexpr bool has_stmatrix = RABBET_CUDA_ARCH >= 900;

// Transposes one such matrix.
RABBET_FUNCTION u32 movmatrix(u32 pair) {
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair));
  return pair;
}

template <class T>
RABBET_FUNCTION void stmatrix(unsigned address, const Packed<T, 2>* pairs) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(address),
               "r"(pairs[0].word[0]), "r"(pairs[1].word[0]), "r"(pairs[2].word[0]),
               "r"(pairs[3].word[0])
               : "memory");
}

template <class T>
RABBET_FUNCTION void stmatrix_transposed(unsigned address, const Packed<T, 2>* pairs) {
  asm volatile(
      "stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(address),
      "r"(pairs[0].word[0]), "r"(pairs[1].word[0]), "r"(pairs[2].word[0]), "r"(pairs[3].word[0])
      : "memory");
}

// These two move registers between the warpgroups of a CTA. A whole warpgroup calls them.
template <int registers>
RABBET_FUNCTION void give_up_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(registers));
}

template <int registers>
RABBET_FUNCTION void take_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(registers));
}

}  // namespace rabbet
