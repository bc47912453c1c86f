// The skeleton of every generated CPU kernel: runs a program over one tile. A loop kernel is
// nothing more. A product's epilogue is the same with accumulators to read, and an operand program
// or a link of a chain is the same with a buffer to yield into.
#pragma once

#include "cpu/computed_weights.h"
#include "cpu/scan.h"
#include "cpu/site.h"
#include "cpu/sort.h"

namespace rabbet::cpu {

struct ProgramConfiguration {
  int rows_ahead;  // if not 0, each run prefetches the memory of the one that far below it
  bool ragged;     // whether a run or a square may be cut short by the edge of the space
  u64 transposed;  // a bit for each access that goes through squares; only in programs of one sweep
  Destination destination = Destination::memory;
};

template <int count>
struct Configuration {
  ProgramConfiguration programs[count];
};

// How many values a lane adds up before they are merged into the group's total.
inline constexpr int runs_per_chunk = 16;

template <class Totals>
RABBET_FUNCTION void merge(Totals& totals, Totals& chunk, bool is_first) {
  if (is_first) {
    totals = chunk;
  } else {
    totals.each([](auto& total, auto& fresh) { total.merge(fresh); }, chunk);
  }
}

// Calls visit(site) for each run of these columns in one row.
template <bool ragged, class AnyFrame, class Index, class Visit>
RABBET_FUNCTION void for_each_run(const AnyFrame& frame, Index row, Range columns, Visit visit) {
  using Program = typename AnyFrame::Program;
  constexpr int width = Program::width;
  const Index whole_end = ragged ? columns.end & -width : columns.end;
  for (Index column = columns.begin; column < whole_end; column += width) {
    visit(Site<AnyFrame, true>(frame, row, column));
  }
  if constexpr (ragged) {
    if (whole_end < columns.end) {
      visit(
          Site<AnyFrame, false>(frame, row, whole_end, Program::columns(frame.arguments) % width));
    }
  }
}

// Runs this sweep and the later ones over columns of one row: a group, if the program has groups.
template <ProgramConfiguration configuration, int sweep, class AnyFrame, class Index, class Carry,
          class Shared>
RABBET_FUNCTION void run_row(const AnyFrame& frame, Index row, Range columns, Carry* carries,
                             Shared& shared) {
  using Program = typename AnyFrame::Program;
  using Totals = TotalsOf<Program, sweep>;
  constexpr int width = Program::width;
  constexpr int partner_runs = Program::partner_distance / width;
  const Count chunk_columns = Totals::count > 0 ? runs_per_chunk * width : columns.size();

  Site<AnyFrame, true> first(frame, row, columns.begin);
  const RowValues<typename Program::Accesses> values(first);
  Totals totals;
  for (Count start = columns.begin; start < columns.end; start += chunk_columns) {
    Totals chunk;
    const Range part{start, smaller(start + chunk_columns, columns.end)};
    for_each_run<configuration.ragged>(frame, row, part, [&](auto site) RABBET_INLINE_LAMBDA {
      // The middle sweep is the one that moves the least memory itself.
      if constexpr (configuration.rows_ahead > 0 && sweep == (Program::sweeps - 1) / 2) {
        prefetch_below(site, configuration.rows_ahead, typename Program::Accesses{});
      }
      const u64 run = __is_empty(Carry) ? 0 : u64(site.column - columns.begin) / width;
      u64 partner = run;
      if constexpr (partner_runs > 0 && !__is_empty(Carry)) {
        partner = run / partner_runs % 2 == 0 ? run + partner_runs : run - partner_runs;
      }
      RowSite<decltype(site)> in_row{site, values};
      Program::run(Sweep<sweep>{}, in_row, carries[run], carries[partner], shared, chunk);
    });
    merge(totals, chunk, start == columns.begin);
  }
  Program::finish(Sweep<sweep>{}, first, totals, shared);

  if constexpr (sweep + 1 < Program::sweeps) {
    run_row<configuration, sweep + 1>(frame, row, columns, carries, shared);
  }
}

template <ProgramConfiguration configuration, class AnyFrame, class Carry>
RABBET_FUNCTION void run_rows(const AnyFrame& frame, Count span, Carry* carries) {
  using Program = typename AnyFrame::Program;
  const Range columns = frame.tile.columns;
  for (typename Program::Index row = frame.tile.rows.begin; row < frame.tile.rows.end; ++row) {
    for (Count start = columns.begin; start < columns.end; start += span) {
      typename Program::Shared shared;
      run_row<configuration, 0>(frame, row, {start, smaller(start + span, columns.end)}, carries,
                                shared);
    }
  }
}

// Groups along rows are taken side by side, so that memory is still read along its rows.
inline constexpr int runs_per_strip = 64;

// Runs this sweep and the later ones over a strip of groups along rows. Nothing is carried.
template <bool ragged, int sweep, class AnyFrame, class Shared>
RABBET_FUNCTION void run_strip(const AnyFrame& frame, Range rows, Range columns, Shared* shared) {
  using Program = typename AnyFrame::Program;
  using Index = typename Program::Index;
  using Totals = TotalsOf<Program, sweep>;
  static_assert(__is_empty(typename Program::Carry));

  Totals totals[runs_per_strip];
  for (Count start = rows.begin; start < rows.end; start += runs_per_chunk) {
    const Index end = smaller(start + runs_per_chunk, rows.end);
    for_each_run<ragged>(frame, Index(start), columns, [&](auto site) RABBET_INLINE_LAMBDA {
      const u64 run = u64(site.column - columns.begin) / Program::width;
      typename Program::Carry carry;
      Totals chunk;
      for (; site.row < end; ++site.row) {
        Program::run(Sweep<sweep>{}, site, carry, carry, shared[run], chunk);
      }
      merge(totals[run], chunk, start == rows.begin);
    });
  }
  for_each_run<ragged>(frame, Index(rows.begin), columns, [&](auto site) RABBET_INLINE_LAMBDA {
    const u64 run = u64(site.column - columns.begin) / Program::width;
    Program::finish(Sweep<sweep>{}, site, totals[run], shared[run]);
  });

  if constexpr (sweep + 1 < Program::sweeps) {
    run_strip<ragged, sweep + 1>(frame, rows, columns, shared);
  }
}

template <bool ragged, class AnyFrame>
RABBET_FUNCTION void run_strips(const AnyFrame& frame) {
  using Program = typename AnyFrame::Program;
  constexpr Count strip = runs_per_strip * Program::width;
  const Count group = Program::group_size(frame.arguments);
  const Range rows = frame.tile.rows;
  const Range columns = frame.tile.columns;
  for (Count top = rows.begin; top < rows.end; top += group) {
    for (Count left = columns.begin; left < columns.end; left += strip) {
      typename Program::Shared shared[runs_per_strip];
      run_strip<ragged, 0>(frame, {top, smaller(top + group, rows.end)},
                           {left, smaller(left + strip, columns.end)}, shared);
    }
  }
}

// Walks a transposing program in squares. Those that the edge cuts go element by element.
template <ProgramConfiguration configuration, class AnyFrame>
RABBET_FUNCTION void run_squares(const AnyFrame& frame) {
  using Index = typename AnyFrame::Program::Index;
  using InSquare = SquareSite<AnyFrame, configuration.transposed>;
  constexpr Count width = AnyFrame::Program::width;
  const Range rows = frame.tile.rows;
  const Range columns = frame.tile.columns;
  for (Count top = rows.begin; top < rows.end; top += width) {
    for (Count left = columns.begin; left < columns.end; left += width) {
      const int height = smaller(width, rows.end - top);
      const int count = smaller(width, columns.end - left);
      if (!configuration.ragged || (height == width && count == width)) {
        typename InSquare::AllSquares squares;
        squares.move(true, frame, Index(top), Index(left));
        for (int row = 0; row < width; ++row) {
          InSquare site{{frame, Index(top + row), Index(left)}, squares, row};
          run_only_sweep(site);
        }
        squares.move(false, frame, Index(top), Index(left));
      } else if constexpr (configuration.ragged) {
        for (int row = 0; row < height; ++row) {
          Site<AnyFrame, false> site(frame, top + row, left, count);
          run_only_sweep(site);
        }
      }
    }
  }
}

// Runs one program over a tile. The library keeps the Carry of a group small enough for the stack.
template <class Program, ProgramConfiguration configuration, class Accumulator, class Arguments>
__attribute__((noinline)) void run_program(const Arguments& given_arguments,
                                           const Tile& given_tile) {
  using Carry = typename Program::Carry;
  const Arguments arguments = given_arguments;
  const Tile tile = given_tile;
  const Count span =
      Program::axis == Axis::column ? Program::group_size(arguments) : tile.columns.size();
  const Count carried_runs = __is_empty(Carry) ? 1 : span / Program::width + 1;
  auto* carries = static_cast<Carry*>(
      __builtin_alloca_with_align(carried_runs * sizeof(Carry), 8 * alignof(Carry)));

  bool has_bad_index = false;
  Frame<Program, Arguments, Accumulator> frame{arguments, tile, 0, has_bad_index};
  for (frame.batch = tile.batches.begin; frame.batch < tile.batches.end; ++frame.batch) {
    if constexpr (configuration.destination == Destination::dot) {
      dot_with_program(frame);
    } else if constexpr (configuration.destination == Destination::stream) {
      stream_program<configuration.ragged>(frame);
    } else if constexpr (Program::axis == Axis::row) {
      run_strips<configuration.ragged>(frame);
    } else if constexpr (configuration.transposed != 0) {
      run_squares<configuration>(frame);
    } else {
      run_rows<configuration>(frame, span, carries);
    }
  }
  if (has_bad_index) {
    raise(arguments, Fault::index_out_of_range);
  }
}

// Runs the program that the tile names. `Accumulator` is that of the kernel's last product.
template <auto configuration, class Accumulator, int number = 0, class Program, class... Later,
          class Arguments>
RABBET_FUNCTION void run_tile(List<Program, Later...>, const Arguments& arguments,
                              const Tile& tile) {
  constexpr ProgramConfiguration own = configuration.programs[number];
  if (tile.program != number) {
    if constexpr (sizeof...(Later) > 0) {
      run_tile<configuration, Accumulator, number + 1>(List<Later...>{}, arguments, tile);
    }
  } else if constexpr (requires { typename Program::Accumulator; }) {
    run_program<Program, own, typename Program::Accumulator>(arguments, tile);
  } else {
    run_program<Program, own, Accumulator>(arguments, tile);
  }
}

}  // namespace rabbet::cpu
