#include "targets/cpu/segment_blocks.h"

#include <algorithm>
#include <cstdint>

#include "ir/segments.h"

namespace rabbet::cpu {

std::vector<SegmentBlock> cut_segments(const ChainParameters& chain,
                                       const SegmentParameters& segments,
                                       std::span<void* const> buffers) {
  const Count rows = chain.rows;
  const Count k = chain.products.front().k;
  const Count count = segments.count;
  const auto* first = static_cast<const std::int32_t*>(buffers[segments.buffer]) + segments.offset;
  const std::vector<std::int64_t> ends(first, first + count);
  const std::vector<std::int64_t> bounds = ir::segment_bounds(ends, segments.cuts_rows ? rows : k);

  std::vector<SegmentBlock> blocks;
  const auto add = [&](SegmentBlock whole) {
    const Count end = whole.rows.end;
    for (Count row = whole.rows.begin; row < end; row += chain.grid.item_rows) {
      whole.rows = {row, std::min<Count>(row + chain.grid.item_rows, end)};
      blocks.push_back(whole);
    }
  };
  for (Count segment = 0; segment < count; ++segment) {
    const Range inside{bounds[segment], bounds[segment + 1]};
    add(segments.cuts_rows ? SegmentBlock{0, segment, inside, {0, k}}
                           : SegmentBlock{segment, 0, {0, rows}, inside});
  }
  if (segments.cuts_rows) {
    add({0, 0, {bounds.back(), rows}, {0, 0}});
  }
  return blocks;
}

}  // namespace rabbet::cpu
