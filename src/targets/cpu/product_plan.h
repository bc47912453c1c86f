// The catalogue of ways to block a product, and how each shares one kernel among threads.
//
// A *work item* is a block of rows by one or more bands of columns of the last product. For each
// band its thread multiplies into a private buffer that stays in the cache, then runs the part's
// program over that buffer. In a chain the thread first does the same for each link, over those
// rows and all of the link's columns. Through an online softmax the last link and the last product
// take turns, over one step of keys after another.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "support/refusable.h"
#include "targets/cpu/product_blocks.h"

namespace rabbet::cpu {

std::span<const Blocking> product_catalogue(const ProductChain& chain, const ChainProduct& product);

struct ChainPlan {
  std::vector<ProductPlan> products;  // as in the ProductChain
  std::int64_t item_rows;
  std::int64_t items_per_row_block;  // they share the last product's bands evenly
  int threads;
  double microseconds;
  std::int64_t softmax_bytes = 0;  // of a thread's RunningSoftmax, after its products' buffers

  std::int64_t thread_bytes() const;
};

// The blocking is that of the last product. Each link takes the one that is estimated to be
// fastest.
Refusable<ChainPlan> plan_chain(const ProductChain& chain, const Blocking& blocking,
                                const Machine& machine);

// The CPU's answer to Target::partial_blocks, for a kernel with a product.
std::vector<std::int64_t> product_partial_blocks(const ir::Kernel& kernel);

}  // namespace rabbet::cpu
