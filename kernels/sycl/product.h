// The skeleton of a product. A work-group takes one tile of one part: its sub-groups multiply the
// tile's blocks into local memory, and then all run the part's program there.
//
// Config: Element; Multiplier; items, in a work-group; left_major.
// Each Tile adds to what tile_epilogue.h lists: first_right and members, its right operands;
// right_major.
#pragma once

#include <algorithm>

#include "sycl/launch.h"
#include "sycl/operand.h"
#include "sycl/tile_epilogue.h"

namespace rabbet {

template <class Config, class Arguments, class... Tiles>
struct Product {
  struct Parameters {
    Arguments arguments;
    i64 depth;
    OperandWords left, rights[(Tiles::members + ...)];
  };
  static constexpr int items = Config::items;

  RABBET_FUNCTION static void run(const Parameters& parameters) {
    constexpr int elements = std::max({Tiles::members * Tiles::rows * Tiles::columns...});
    Sum* const sums = local_array<Sum, elements>();
    const auto number = static_cast<i64>(work_group().get_group_linear_id());
    each_part(parameters, number,
              [&]<class Tile>(const Corner<Tile>& corner) { multiply(parameters, corner, sums); });
    sycl::group_barrier(work_group());
    each_part(parameters, number, [&]<class Tile>(const Corner<Tile>& corner) {
      run_epilogue<Tile, items>(parameters.arguments, corner.batch, corner.row, corner.column,
                                sums);
    });
  }

 private:
  using Element = typename Config::Element;
  using Multiplier = typename Config::Multiplier;
  using Sum = ComputeType<Element>;

  template <class Tile>
  struct Corner {
    typename Tile::Program::Index batch, row, column;
  };

  // Calls `body` for the one part that holds the tile with this number. Parts count on in turn.
  template <class Body>
  RABBET_FUNCTION static void each_part(const Parameters& parameters, i64 number, Body body) {
    ((number -= visit<Tiles>(parameters.arguments, number, body)), ...);
  }

  // Returns how many tiles the part has.
  template <class Tile, class Body>
  RABBET_FUNCTION static i64 visit(const Arguments& arguments, i64 number, Body body) {
    using Program = typename Tile::Program;
    using Index = typename Program::Index;
    const Index down = divide_up<Index>(Program::rows(arguments), Tile::rows);
    const Index across = divide_up<Index>(Program::columns(arguments), Tile::columns);
    const Index count = Program::batches(arguments) * down * across;
    if (number >= 0 && number < count) {
      const auto tile = static_cast<Index>(number);
      body(Corner<Tile>{tile / down / across, tile % down * Tile::rows,
                        tile / down % across * Tile::columns});
    }
    return count;
  }

  template <class Tile>
  RABBET_FUNCTION static void multiply(const Parameters& parameters, const Corner<Tile>& corner,
                                       Sum* sums) {
    using Index = typename Tile::Program::Index;
    constexpr int across = Tile::columns / Multiplier::columns;
    constexpr int blocks = Tile::rows / Multiplier::rows * across;
    const Index rows = Tile::Program::rows(parameters.arguments);
    const Index columns = Tile::Program::columns(parameters.arguments);
    const Index depth = parameters.depth;
    const Operand<Element, Config::left_major, Index> left(parameters.left, corner.batch, rows,
                                                           depth);
#pragma unroll
    for (int member = 0; member < Tile::members; ++member) {
      const Operand<Element, Tile::right_major, Index> right(
          parameters.rights[Tile::first_right + member], corner.batch, depth, columns);
#pragma unroll 1
      for (int block = subgroup_number(); block < blocks; block += items / subgroup_size) {
        const int top = block / across * Multiplier::rows;
        const int start = block % across * Multiplier::columns;
        if (corner.row + top < rows && corner.column + start < columns) {
          Multiplier::run(left, right, corner.row + top, corner.column + start,
                          sums + (member * Tile::rows + top) * Tile::columns + start,
                          Tile::columns);
        }
      }
    }
  }
};

}  // namespace rabbet
