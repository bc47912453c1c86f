// Reads the scales of an fp8 product's blocks of K, by running their programs at width 1.
//
// A Config with `scaled` names the left operand's program as `LeftScales`, and each of its parts
// has a List of its members', `RightScales`.
#pragma once

#include "cuda/direct_site.h"

namespace rabbet {

template <class Program, class Arguments, Stop stop>
struct ScaleSite : DirectSite<Program, Arguments, false, stop> {
  f32 scale;

  template <class A, class Mask, class... Indices>
  RABBET_FUNCTION auto masked_load(const Mask& mask, const Indices&... indices) const {
    ScaleSite masked = *this;
    masked.inside = op::lane(mask, 0) ? 1 : 0;
    return op::lanes<1>(op::lane(masked.template load<A>(indices...), 0));
  }

  RABBET_FUNCTION void yield(const op::Lanes<f32, 1>& value) { scale = value.lane[0]; }
};

// A place past the program's space reads the nearest one within it.
template <class Program, Stop stop, class Arguments>
RABBET_FUNCTION f32 scale_at(const Arguments& arguments, int batch, int row, int column) {
  ScaleSite<Program, Arguments, stop> site{
      {arguments, batch, ::min(row, int(Program::rows(arguments)) - 1),
       ::min(column, int(Program::columns(arguments)) - 1), 1, false}};
  typename Program::Carry carry;
  TotalsOf<Program, 0> totals;
  Program::run(Sweep<0>{}, site, carry, carry, {}, totals);
  return site.scale;
}

// The same for the `member`th of a list of programs, or for its last if it has fewer.
template <Stop stop, class Arguments, class First, class... Later>
RABBET_FUNCTION f32 member_scale_at(List<First, Later...>, int member, const Arguments& arguments,
                                    int batch, int block, int column) {
  if constexpr (sizeof...(Later) > 0) {
    if (member > 0) {
      return member_scale_at<stop>(List<Later...>{}, member - 1, arguments, batch, block, column);
    }
  }
  return scale_at<First, stop>(arguments, batch, block, column);
}

}  // namespace rabbet
