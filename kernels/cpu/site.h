// Sites: what the skeletons hand a program, to tell it which run it is working on.
#pragma once

#include "cpu/calls.h"
#include "cpu/ops.h"

namespace rabbet::cpu {

// One batch of a tile, with a copy of the arguments that no store can alias.
template <class P, class Words, class Sum>
struct Frame {
  using Program = P;
  using Arguments = Words;
  using Accumulator = Sum;

  const Arguments& arguments;
  const Tile& tile;
  typename Program::Index batch;
  // Raised when the tile is done, so that checking an index takes no branch.
  bool& has_bad_index;
};

// One run. If it is not `whole`, it is the last of its row, and only `inside` lanes count.
template <class AnyFrame, bool whole>
struct Site {
  using Program = typename AnyFrame::Program;
  using Index = typename Program::Index;
  using Accumulator = typename AnyFrame::Accumulator;
  static constexpr int width = Program::width;
  static constexpr bool is_whole = whole;
  template <class A>
  static constexpr bool holds_in_square = false;
  template <class A>
  static constexpr bool holds_for_row = false;

  RABBET_FUNCTION Site(const AnyFrame& frame, Index row, Index column, int inside = width)
      : arguments(frame.arguments),
        tile(frame.tile),
        has_bad_index(frame.has_bad_index),
        batch(frame.batch),
        row(row),
        column(column),
        inside(inside) {
    // Knowing this, the compiler divides offsets without correcting for a sign.
    if (batch < 0 || row < 0 || column < 0) {
      __builtin_unreachable();
    }
  }

  RABBET_FUNCTION int count() const { return whole ? width : inside; }

  RABBET_FUNCTION const Accumulator* accumulators(int member) const {
    return static_cast<const Accumulator*>(tile.accumulators) + member * tile.member_stride +
           (row - tile.rows.begin) * tile.row_stride + (column - tile.columns.begin);
  }

  template <class V>
  RABBET_FUNCTION void yield(V values) const {
    write(static_cast<ElementOf<V>*>(tile.results) + (row - tile.rows.begin) * tile.result_stride +
              (column - tile.columns.begin),
          values);
  }

  const typename AnyFrame::Arguments& arguments;
  const Tile& tile;
  bool& has_bad_index;
  Index batch, row, column;
  int inside;
};

// Runs a program that has no reductions and no partners.
template <class AnySite>
RABBET_FUNCTION void run_only_sweep(AnySite& site) {
  using Program = typename AnySite::Program;
  typename Program::Carry carry;
  typename Program::Shared shared;
  TotalsOf<Program, 0> totals;
  Program::run(Sweep<0>{}, site, carry, carry, shared, totals);
}

// Prefetches the run's memory, if the access is contiguous and takes no index from a tensor.
template <class A, class AnySite>
RABBET_FUNCTION void prefetch(const AnySite& site) {
  constexpr bool is_dense = A::run == Run::contiguous || A::run == Run::aligned;
  if constexpr (is_dense && requires { A::offset(site.arguments, 0, 0, 0); }) {
    __builtin_prefetch(address<A>(site, 0), 0, 2);
  }
}

// Prefetches what the run `rows` below this one will access, into the second-level cache.
template <class AnySite, class... A>
RABBET_FUNCTION void prefetch_below(AnySite site, int rows, List<A...>) {
  site.row += rows;
  (prefetch<A>(site), ...);
}

template <class A>
inline constexpr bool is_loaded_once_a_row = A::use == Use::load&& requires {
  A::is_fixed_in_row;
};

template <class A, bool used = is_loaded_once_a_row<A>>
struct RowValue {
  template <class AnySite>
  RABBET_FUNCTION explicit RowValue(const AnySite&) {}
};

template <class A>
struct RowValue<A, true> {
  template <class AnySite>
  RABBET_FUNCTION explicit RowValue(const AnySite& site)
      : value(load_scalar<typename A::Type>(address<A>(site, 0))) {}

  ComputeType<typename A::Type> value;
};

// What a program loads from the same place at every run of a row. A compiler must assume that each
// store changes those, and would repeat the loads and all that follows from them, such as the
// checks and addresses of a gather.
template <class Accesses>
struct RowValues;

template <class... A>
struct RowValues<List<A...>> : RowValue<A>... {
  template <class AnySite>
  RABBET_FUNCTION explicit RowValues(const AnySite& site) : RowValue<A>(site)... {}
};

// A run of a row whose RowValues have been loaded.
template <class AnySite>
struct RowSite : AnySite {
  template <class A>
  static constexpr bool holds_for_row = is_loaded_once_a_row<A>;

  template <class A>
  RABBET_FUNCTION auto row_value() const {
    return static_cast<const RowValue<A>&>(values).value;
  }

  const RowValues<typename AnySite::Program::Accesses>& values;
};

template <class A, u64 transposed>
inline constexpr bool is_transposed = A::id < 64 && (transposed >> A::id % 64 & 1) != 0;

// The elements of an access that is contiguous along rows, for `width` rows of one run each.
template <class A, int width, bool used>
struct Square {
  template <class AnyFrame, class Index>
  RABBET_FUNCTION void move(bool, const AnyFrame&, Index, Index) {}
};

template <class Bits>
__attribute__((noinline)) void transpose_square(Bits* rows) {
  Bits square[lanes_of<Bits>];
#pragma GCC unroll 16
  for (int row = 0; row < lanes_of<Bits>; ++row) {
    square[row] = rows[row];
  }
  transpose(square);
#pragma GCC unroll 16
  for (int row = 0; row < lanes_of<Bits>; ++row) {
    rows[row] = square[row];
  }
}

template <class A, int width>
struct Square<A, width, true> {
  using Bits = Stored<typename A::Type, width>;
  Bits rows[width];

  // A load moves before the program runs, and a store after.
  template <class AnyFrame, class Index>
  RABBET_FUNCTION void move(bool before, const AnyFrame& frame, Index row, Index column) {
    const Site<AnyFrame, true> corner(frame, row, column);
    if (before && A::use == Use::load) {
      for (int lane = 0; lane < width; ++lane) {
        rows[lane] = read<Bits>(address<A>(corner, lane));
      }
      transpose_square(rows);
    } else if (!before && A::use != Use::load) {
      transpose_square(rows);
      for (int lane = 0; lane < width; ++lane) {
        write(address<A>(corner, lane), rows[lane]);
      }
    }
  }
};

template <class Accesses, int width, u64 transposed>
struct Squares;

template <class... A, int width, u64 transposed>
struct Squares<List<A...>, width, transposed> : Square<A, width, is_transposed<A, transposed>>... {
  template <class AnyFrame, class Index>
  RABBET_FUNCTION void move(bool before, const AnyFrame& frame, Index row, Index column) {
    (Square<A, width, is_transposed<A, transposed>>::move(before, frame, row, column), ...);
  }
};

// A whole run inside a square, whose transposed accesses go through that square.
template <class AnyFrame, u64 transposed>
struct SquareSite : Site<AnyFrame, true> {
  using Program = typename AnyFrame::Program;
  using AllSquares = Squares<typename Program::Accesses, Program::width, transposed>;
  template <class A>
  static constexpr bool holds_in_square = is_transposed<A, transposed>;

  template <class A>
  RABBET_FUNCTION auto& square_row() const {
    return static_cast<Square<A, Program::width, true>&>(squares).rows[row_in_square];
  }

  AllSquares& squares;
  int row_in_square;
};

}  // namespace rabbet::cpu
