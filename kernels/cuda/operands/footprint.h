// The memory that one run of an operand program reads through one access, as a few aligned pieces.
//
// The host finds it from the access's offset. A run of 32 four-bit weights is one piece of 16
// bytes, in which two lanes share each byte:
//
//   Footprint<16, Numbers<0>, Numbers<0, 0, 1, 1, ...>>
#pragma once

#include "cuda/packed.h"

namespace rabbet::operands {

template <int... values>
struct Numbers {};

// An access that has no footprint is made lane by lane, when its value is needed.
struct NoFootprint {
  template <class T>
  struct Pieces {};
};

// Each piece has `length` elements, and `Starts` counts elements from the first lane's. `Places`
// gives each lane's element within the pieces laid end to end.
template <int length, class Starts, class Places>
struct Footprint;

template <int length, int... starts, int... places>
struct Footprint<length, Numbers<starts...>, Numbers<places...>> {
  template <class T>
  struct Pieces {
    Packed<T, length> piece[sizeof...(starts)];
  };

  template <class T>
  RABBET_FUNCTION static Pieces<T> read(const T* first) {
    __builtin_assume(__isGlobal(first));
    return {{read_packed<T, length>(first + starts)...}};
  }

  template <class T>
  RABBET_FUNCTION static op::Lanes<ComputeType<T>, sizeof...(places)> lanes(const Pieces<T>& from) {
    return {{unpack(element_of(from.piece[places / length], places % length)).lane[0]...}};
  }
};

}  // namespace rabbet::operands
