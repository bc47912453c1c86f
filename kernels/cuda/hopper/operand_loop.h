// Runs a part's operand loop, which sums an operand over K, on the stages of the main loop.
//
// The producer's warpgroup has three idle warps. These *readers* follow the ring as consumers do.
// An operand's tile is cut into *units* of 32 lines across K, which are dealt out to the readers of
// all the CTAs that load that tile, so that shared memory gives each unit once.
//
// A part of the Config that has such a loop also has:
//
//   using OperandLoop = Program3;  // at a width of 8
//   static constexpr bool loop_is_over_left = true;
#pragma once

#include "cuda/direct_site.h"
#include "cuda/hopper/main_loop.h"

namespace rabbet::hopper {

// One run of an operand in shared memory. What lies past the end of K is zero, and so adds nothing.
template <class Element>
struct StagedRun {
  Packed<Element, operand_loop_width> elements;

  template <class A>
  RABBET_FUNCTION auto load() const {
    return unpack(elements);
  }

  template <class Total, class V>
  RABBET_FUNCTION void accumulate(Total& total, const V& values) const {
    total.add(operand_loop_width, values);
  }
};

template <class Config, class Arguments>
class OperandReader {
 public:
  // `reader` counts from 0.
  RABBET_FUNCTION OperandReader(const Arguments& arguments, int reader)
      : arguments_(arguments), reader_(reader) {}

  template <class Part>
  RABBET_FUNCTION void read(Part, Tile tile, KRange range) {
    int passed = range.count + Part::plan.borrowed_stages;
    if constexpr (requires { typename Part::OperandLoop; }) {
      passed -= sum_own_unit<Part>(tile, range) ? range.count : 0;
    }
#pragma unroll 1
    for (; passed > 0; --passed) {
      Ring::full(at_.stage).wait(at_.parity);
      release();
    }
  }

 private:
  using Ring = Pipeline<Config>;
  using Element = typename Config::Element;
  static constexpr Tiling tiling = Config::tiling;
  static constexpr int width = operand_loop_width;
  static constexpr int run_bytes = 16;
  // Eight neighbouring lanes take one run of eight lines, which the swizzle puts in different
  // banks.
  static constexpr int swizzle_lines = 8;

  RABBET_FUNCTION void release() {
    __syncwarp();
    Ring::release(at_.stage);
    at_.advance();
  }

  // Returns whether this reader has a unit of the tile, and so has been through its stages.
  template <class Part>
  RABBET_FUNCTION bool sum_own_unit(Tile tile, KRange range) {
    using Loop = typename Part::OperandLoop;
    constexpr bool over_left = Part::loop_is_over_left;
    constexpr int extent = over_left ? tiling.rows : Part::plan.width;
    constexpr int across = over_left ? Part::plan.width : tiling.rows;
    const int sharers = divide_up<int>(
        over_left ? Part::Program::columns(arguments_) : Part::Program::rows(arguments_), across);
    const int sharer = (over_left ? tile.column : tile.row) / across;
    const int unit = reader_ * sharers + sharer;
    if (sharer >= sharers || unit >= extent / operand_loop_unit) {
      return false;
    }
    const int line = lane_number() % swizzle_lines;
    const int first = unit * operand_loop_unit + lane_number() / swizzle_lines * width;
    const int box = (over_left ? 0 : tiling.rows) + first / block_k * block_k;
    TotalsOf<Loop, 0> totals;
    sum_stages<Loop>((box + line) * line_bytes + (first % block_k / width ^ line) * run_bytes,
                     range.count, totals);
    merge_across_lanes<swizzle_lines>(totals);

    const int column = (over_left ? tile.row : tile.column) + first;
    const int inside = column < Loop::columns(arguments_) ? width : 0;
    DirectSite<Loop, Arguments, false> site{arguments_, tile.batch, 0, column, inside, line == 0};
    typename Loop::Shared shared;
    Loop::finish(Sweep<0>{}, site, totals, shared);
    return true;
  }

  // `offset` is that of this lane's first run within a stage.
  template <class Loop, class Totals>
  RABBET_FUNCTION void sum_stages(int offset, int count, Totals& totals) {
#pragma unroll 1
    for (; count > 0; --count) {
      Ring::full(at_.stage).wait(at_.parity);
      const char* runs = &shared_at<char>(at_.stage * Ring::stage_bytes + offset);
#pragma unroll
      for (int line = 0; line < block_k; line += swizzle_lines) {
        StagedRun<Element> site{read_packed<Element, width>(runs + line * line_bytes)};
        typename Loop::Carry carry;
        Loop::run(Sweep<0>{}, site, carry, carry, typename Loop::Shared{}, totals);
      }
      fence_async_proxy();
      release();
    }
  }

  const Arguments& arguments_;
  int reader_;
  typename Ring::Position at_;
};

template <class Config>
struct MainLoopWithReaders : WgmmaMainLoop<Config> {
  template <class Arguments>
  using Reader = OperandReader<Config, Arguments>;

  RABBET_FUNCTION static void initialize_mbarriers() {
    using Ring = Pipeline<Config>;
    constexpr int warps = epilogue::warpgroup_warps * Config::tiling.sharers() + operand_readers;
    if (threadIdx.x < Ring::stages) {
      Ring::full(threadIdx.x).initialize(1);
      Ring::empty(threadIdx.x).initialize(warps * (Ring::multicasts ? Ring::cluster : 1));
    }
  }
};

}  // namespace rabbet::hopper
