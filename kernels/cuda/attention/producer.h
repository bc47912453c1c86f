// Attention's producer: one warp that picks tiles and their blocks of keys, and loads them with
// TMA.
//
// Under a causal mask later queries see more keys. So the batches are taken in *sections* whose
// keys and values fit in L2, a section's last rows first, and every other wave of tiles backwards.
// Where the scores are transposed, its first rows come first.
#pragma once

#include "cuda/attention/rings.h"
#include "cuda/direct_site.h"

namespace rabbet::attention {

template <class Program, class Arguments>
struct VisitSite : DirectSite<Program, Arguments, false, Stop::later> {
  bool is_visited;

  template <class V>
  RABBET_FUNCTION void yield(const V& value) {
    is_visited = value.lane[0];
  }
};

template <class Config, class Arguments>
class Producer {
 public:
  RABBET_FUNCTION Producer(const TensorMap* maps, const Arguments& arguments)
      : maps_(maps), arguments_(arguments) {}

  // The whole warp calls this. `section` counts batches.
  RABBET_FUNCTION void run(unsigned section) {
    const unsigned batches = Scores::batches(arguments_);
    const unsigned row_tiles = divide_up<unsigned>(Scores::rows(arguments_), tiling.rows);
    const unsigned own = blockIdx.x / tiling.splits;
    const unsigned wave_size = gridDim.x / tiling.splits;
#pragma unroll 1
    for (unsigned wave = 0;; ++wave) {
      const unsigned tile = wave * wave_size + (wave % 2 == 0 ? own : wave_size - 1 - own);
      if (tile >= batches * row_tiles) {
        break;
      }
      const unsigned first_batch = tile / (section * row_tiles) * section;
      const unsigned in_section = tile - first_batch * row_tiles;
      const unsigned width = min(section, batches - first_batch);
      const unsigned place = in_section / width;
      load_tile(first_batch + in_section % width,
                (plan.first_rows_first ? place : row_tiles - 1 - place) * tiling.rows);
    }
    send_queries({0, 0, -1});
  }

 private:
  using Scores = typename Config::Scores;
  static constexpr Tiling tiling = Config::tiling;
  static constexpr MainLoopPlan plan = Config::plan;
  static constexpr int warp_keys = epilogue::warp_threads * tiling.keys;

  RABBET_FUNCTION int key_count() const {
    return Scores::columns(arguments_);
  }

  // Each lane looks at one block, from `first_key` on. The result has a bit for each lane.
  RABBET_FUNCTION unsigned visited_blocks(int batch, int row, int first_key) const {
    using Visits = typename Config::Visits;
    const int key = first_key + lane_number() * tiling.keys;
    VisitSite<Visits, Arguments> site{
        {arguments_, batch, plan.mask_rows == 0 ? 0 : row / max(plan.mask_rows, 1),
         plan.mask_keys == 0 ? 0 : key / max(plan.mask_keys, 1), key < key_count() ? 1 : 0}};
    typename Visits::Carry carry;
    TotalsOf<Visits, 0> totals;
    Visits::run(Sweep<0>{}, site, carry, carry, {}, totals);
    return __ballot_sync(~0U, site.is_visited && key < key_count());
  }

  RABBET_FUNCTION unsigned switched_blocks(int batch, int row, int first_key) const {
    if constexpr (is_same<typename Config::Switch, void>) {
      return ~0U;
    } else {
      const int key = first_key + lane_number() * tiling.keys;
      const DirectSite<Scores, Arguments, false> site{arguments_, batch, row, key,
                                                      key < key_count() ? 1 : 0};
      return __ballot_sync(~0U, site.template load<typename Config::Switch>());
    }
  }

  // The CTAs of a cluster take the visited blocks in turn.
  RABBET_FUNCTION void load_tile(int batch, int row) {
    const int rank = blockIdx.x % tiling.splits;
    int count = 0;
#pragma unroll 1
    for (int first_key = 0; first_key < key_count(); first_key += warp_keys) {
      count += __popc(visited_blocks(batch, row, first_key));
    }
    send_queries({batch, row, (count + tiling.splits - 1 - rank) / tiling.splits});

    const int keys_start = start_of<typename Config::Keys>(batch);
    const int values_start = start_of<typename Config::Values>(batch);
    unsigned number = 0;
#pragma unroll 1
    for (int first_key = 0; first_key < key_count(); first_key += warp_keys) {
      const unsigned switched = switched_blocks(batch, row, first_key);
#pragma unroll 1
      for (unsigned left = visited_blocks(batch, row, first_key); left != 0; left &= left - 1) {
        if (number++ % tiling.splits == rank) {
          const int lane = __ffs(left) - 1;
          send_block(first_key + lane * tiling.keys, switched >> lane & 1, keys_start,
                     values_start);
        }
      }
    }
  }

  template <class Operand>
  RABBET_FUNCTION int start_of(int batch) const {
    return Operand::offset(arguments_, batch, 0, 0) / batch_unit;
  }

  RABBET_FUNCTION void send_queries(TileMessage tile) {
    auto& ring = rings_.queries;
    ring.wait_until_empty();
    if (is_elected()) {
      ring.template message<TileMessage>() = tile;
      if (tile.blocks > 0) {
        ring.full().arrive_expecting(plan.query_ring.stage_bytes);
        load<plan.queries>(ring, tile.row, start_of<typename Config::Queries>(tile.batch));
        if constexpr (plan.score_products() > 1) {
          load<plan.side_queries>(ring, tile.row,
                                  start_of<typename Config::SideQueries>(tile.batch));
        }
      } else {
        ring.full().arrive();
      }
    }
    ring.advance();
  }

  RABBET_FUNCTION void send_block(int first_key, bool switched, int keys_start, int values_start) {
    const bool is_whole = !plan.ragged_keys || first_key + tiling.keys <= key_count();
    rings_.keys.wait_until_empty();
    if (is_elected()) {
      rings_.keys.template message<BlockMessage>() = {first_key, switched, switched && is_whole};
      rings_.keys.full().arrive_expecting(plan.key_ring.stage_bytes);
      load<plan.keys>(rings_.keys, first_key, keys_start);
    }
    rings_.keys.advance();
    rings_.values.wait_until_empty();
    if (is_elected()) {
      rings_.values.full().arrive_expecting(plan.value_ring.stage_bytes);
      load<plan.values>(rings_.values, first_key, values_start);
    }
    rings_.values.advance();
  }

  // Loads the operand's tile from the query or key `first` on.
  template <OperandPlan operand, class Ring>
  RABBET_FUNCTION void load(const Ring& ring, int first, int start) const {
#pragma unroll
    for (int piece = 0; piece < operand.inner() / block_k; ++piece) {
      const BoxCorner corner = operand.size_is_inner ? BoxCorner{piece * block_k, first, start}
                                                     : BoxCorner{first + piece * block_k, 0, start};
      tma_load(ring.address() + operand.offset + piece * operand.outer() * line_bytes,
               maps_[operand.map], corner, ring.full());
    }
  }

  const TensorMap* maps_;
  const Arguments& arguments_;
  Rings<Config> rings_;
};

}  // namespace rabbet::attention
