// A program's values, and how an operation on vectors becomes one on any mix of scalars and Lanes.
#pragma once

#include "cpu/storage.h"

namespace rabbet::op {

template <class T, int width>
struct Lanes {
  cpu::Vector<cpu::Held<T>, width> vector;
};

}  // namespace rabbet::op

namespace rabbet::cpu {

template <class T>
struct ValueKind {
  using Type = T;
  static constexpr int width = 0;
};

template <class T, int lanes>
struct ValueKind<op::Lanes<T, lanes>> {
  using Type = T;
  static constexpr int width = lanes;
};

template <class Value>
using TypeOf = typename ValueKind<Value>::Type;

// The width of the Lanes among these values, which all agree, or 0 if all are scalars.
template <class... Values>
inline constexpr int width_of = (ValueKind<Values>::width | ...);

// A scalar is worked on as a vector of one lane, so it gets the same result as any lane would.
template <int width, class Value>
RABBET_FUNCTION auto to_vector(Value value) {
  if constexpr (width_of<Value> != 0) {
    return value.vector;
  } else {
    return splat<Vector<Held<Value>, (width > 0 ? width : 1)>>(value);
  }
}

template <class T, int width, class V>
RABBET_FUNCTION auto from_vector(V vector) {
  if constexpr (width > 0) {
    return op::Lanes<T, width>{vector};
  } else {
    return static_cast<T>(vector[0]);
  }
}

// The result of a comparison as booleans.
template <class Mask>
RABBET_FUNCTION Like<i32, Mask> to_booleans(Mask mask) {
  if constexpr (sizeof(ElementOf<Mask>) == sizeof(i32)) {
    return mask ? splat<Like<i32, Mask>>(1) : Like<i32, Mask>{};
  } else {
    return convert<i32>(mask ? splat<Mask>(1) : Mask{});
  }
}

template <class Booleans>
RABBET_FUNCTION bool all_lanes(Booleans booleans) {
  if constexpr (is_x86_register<Booleans> && sizeof(Booleans) <= 32) {
    int signs;
    asm("vmovmskps %1, %0" : "=r"(signs) : "x"(booleans != 0));
    return signs == (1 << lanes_of<Booleans>)-1;
  } else {
    return sum_lanes(booleans) == lanes_of<Booleans>;
  }
}

template <class Booleans, class V>
RABBET_FUNCTION V blend(Booleans condition, V if_true, V if_false) {
  using Bits = BitsOf<V>;
  const Bits chosen = convert<ElementOf<Bits>>(condition);
  if constexpr (lanes_of<V> == 1 && !is_float<ElementOf<V>>) {
    // With no branch, a compiler moves the choice of an index out of a loop.
    return (V)(((Bits)if_true & -chosen) | ((Bits)if_false & (chosen - 1)));
  } else {
    return chosen != 0 ? if_true : if_false;
  }
}

// The vector as the type in which its arithmetic wraps.
template <class V>
RABBET_FUNCTION auto wrapping(V value) {
  if constexpr (is_float<ElementOf<V>>) {
    return value;
  } else {
    return (BitsOf<V>)value;
  }
}

// In a maximum or a minimum, NaN wins.
template <class V>
RABBET_FUNCTION V maximum(V a, V b) {
  return b != b ? b : larger(a, b);
}

template <class V>
RABBET_FUNCTION V minimum(V a, V b) {
  return b != b ? b : smaller(a, b);
}

}  // namespace rabbet::cpu
