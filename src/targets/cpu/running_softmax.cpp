#include "targets/cpu/running_softmax.h"

#include <algorithm>
#include <cstring>
#include <limits>

namespace rabbet::cpu {
namespace {

// So many rows of scores stay in the first-level cache from their program to their weights. They
// are whole vectors and whole squares on every machine.
constexpr Count rows_together = 16;
constexpr Count cache_line = 64;

Count totals_bytes(Count rows) {
  return round_up(rows, rows_together) * Count{sizeof(double)};
}

Count block_count(const ChainSoftmax& softmax) {
  return divide_up(softmax.keys, softmax.block_keys);
}

template <class T>
void fill_with_minus_infinity(std::byte* memory, Count bytes) {
  std::fill_n(reinterpret_cast<T*>(memory), bytes / Count{sizeof(T)},
              -std::numeric_limits<T>::infinity());
}

}  // namespace

RunningSoftmax::RunningSoftmax(const ChainSoftmax& softmax, const ProductPlan& next,
                               const ProductRoutines& routines, const BoundPrograms& programs,
                               Count most_rows, std::byte* workspace)
    : softmax_(softmax),
      routines_(routines),
      programs_(programs),
      element_bytes_(next.element_bytes),
      totals_bytes_(totals_bytes(most_rows)),
      maxima_(workspace),
      sums_(maxima_ + totals_bytes_),
      states_(reinterpret_cast<BlockState*>(sums_ + totals_bytes_)) {}

Count RunningSoftmax::workspace_bytes(const ChainSoftmax& softmax, Count most_rows) {
  const Count blocks = divide_up(SizeTrace::upper_bound(softmax.keys.size), softmax.block_keys);
  return 2 * totals_bytes(most_rows) + round_up(blocks * Count{sizeof(BlockState)}, cache_line);
}

void RunningSoftmax::start(Count batch, Range rows) {
  if (element_bytes_ == sizeof(float)) {
    fill_with_minus_infinity<float>(maxima_, totals_bytes_);
  } else {
    fill_with_minus_infinity<double>(maxima_, totals_bytes_);
  }
  std::memset(sums_, 0, totals_bytes_);
  if (softmax_.states_program < 0) {
    states_[0] = BlockState::masked;
    return;
  }
  const Count block_row = rows.begin / softmax_.block_rows;
  programs_.run({.program = softmax_.states_program,
                 .batches = {batch, batch + 1},
                 .rows = {block_row, block_row + 1},
                 .columns = {0, block_count(softmax_)},
                 .results = states_});
}

Range RunningSoftmax::step_from(Count key) const {
  const auto block_end = [&](Count of) { return round_up(of + 1, softmax_.block_keys); };
  while (key < softmax_.keys && state_at(key) == BlockState::hidden) {
    key = block_end(key);
  }
  key = std::min<Count>(key, softmax_.keys);
  const Count limit = std::min<Count>(key + softmax_.step_keys, softmax_.keys);
  Count end = key;
  while (end < limit && state_at(end) != BlockState::hidden) {
    end = block_end(end);
  }
  return {key, std::min(end, limit)};
}

void RunningSoftmax::compute_scores(Tile tile) const {
  const Range keys = tile.columns;
  const int masked_program = tile.program;
  auto* const first = static_cast<std::byte*>(tile.results);
  for (Count key = keys.begin; key < keys.end; key = tile.columns.end) {
    const BlockState state = state_at(key);
    Count end = key;
    while (end < keys.end && state_at(end) == state) {
      end = round_up(end + 1, softmax_.block_keys);
    }
    tile.program = state == BlockState::plain ? softmax_.plain_program : masked_program;
    tile.columns = {key, std::min(end, keys.end)};
    tile.accumulators = tile.results = first + (key - keys.begin) * element_bytes_;
    programs_.run(tile);
  }
}

void RunningSoftmax::weigh(const Tile& scores, const Accumulators& results) {
  for (Count row = 0; row < scores.rows.size(); row += rows_together) {
    Tile tile = scores;
    tile.rows = {scores.rows.begin + row,
                 std::min(scores.rows.begin + row + rows_together, scores.rows.end)};
    tile.results = static_cast<std::byte*>(scores.results) + row * tile.row_stride * element_bytes_;
    tile.result_stride = tile.row_stride;
    compute_scores(tile);

    Accumulators own = results;
    own.data = static_cast<std::byte*>(results.data) + row * results.row_stride * element_bytes_;
    routines_.weigh({.rows = tile.rows.size(),
                     .keys = tile.columns.size(),
                     .scores = tile.results,
                     .score_stride = tile.row_stride,
                     .maxima = maxima_ + row * element_bytes_,
                     .sums = sums_ + row * element_bytes_,
                     .results = own});
  }
}

void RunningSoftmax::carry_into(Tile& tile) const {
  tile.carried[carried_maximum] = maxima_;
  tile.carried[carried_sum] = sums_;
}

}  // namespace rabbet::cpu
