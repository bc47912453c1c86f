// What the host says about a product's segments. Both the host and the device include this file.
//
// The generated Config has `static constexpr segments::Plan segments`, and `GatheredRows`: the
// program that finds each row of the left operand (gathered_rows.h), or void if that is stored.
#pragma once

#include "cuda/fields.h"

namespace rabbet::segments {

// A warp reads all the ends at once, into its registers.
inline constexpr int most_segments = 1024;

struct Plan {
  bool cuts_rows;  // or else K
  int count;
  int ends_word, ends_offset;  // the argument that holds their buffer, and the first one's place
  int table;  // of the Hopper GEMM: offset in bytes of the scheduler's table in shared memory
  int gathered_word, gathered_k;  // of gathered rows: the argument with their buffer, and their K

  RABBET_FIELDS(cuts_rows, count, ends_word, ends_offset, table, gathered_word, gathered_k)

  // An entry for each segment, one for what lies past the last, and one that ends the table.
  constexpr int table_bytes() const { return 8 * (count + 2); }
};

}  // namespace rabbet::segments
