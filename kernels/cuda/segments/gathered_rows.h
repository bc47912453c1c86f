// Finds the rows of a left operand that is gathered, as an expert's tokens are.
#pragma once

#include "cuda/direct_site.h"
#include "cuda/segments/config.h"

namespace rabbet::segments {

template <class Program, class Arguments, Stop stop>
struct RowSite : DirectSite<Program, Arguments, false, stop> {
  int place;

  template <class V>
  RABBET_FUNCTION void yield(const V& value) {
    place = static_cast<int>(value.lane[0]);
  }
};

// Where the row starts in its buffer, in units of 16 bytes. Negative if it is all zeros, as any row
// from `end_row` on is.
template <class Config, Stop stop, class Arguments>
RABBET_FUNCTION int find_row(const Arguments& arguments, int row, int end_row) {
  using Program = typename Config::GatheredRows;
  const bool exists = row < end_row;
  RowSite<Program, Arguments, stop> site{{arguments, 0, row, 0, exists ? 1 : 0, false}};
  typename Program::Carry carry;
  TotalsOf<Program, 0> totals;
  Program::run(Sweep<0>{}, site, carry, carry, typename Program::Shared{}, totals);
  return exists ? site.place : -1;
}

}  // namespace rabbet::segments
