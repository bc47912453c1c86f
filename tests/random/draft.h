// A random program under construction, and what is known of its values.
//
// Inputs hold small integers, so most arithmetic is exact in any order and at any precision, and
// ties are common. Operations that jump (comparisons, argmax, casts) take only exact values. A
// kernel and the interpreter then agree on them, or one of the two is wrong.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <random>
#include <string_view>
#include <vector>

#include "ir/builder.h"

namespace rabbet::random {

struct Profile {
  std::vector<DType> dtypes;  // a program's floats start as one of these
  bool aligned = false;       // rows of matrices start at multiples of 16 bytes, as TMA needs
  std::int64_t longest_axis = 150;
  bool orders = true;     // the target runs scans and sorts
  bool attends = false;   // some programs start with an attention, whose axes may be longer
  bool segments = false;  // some start with a segmented product
};

// Programs that the target's own product can mostly run.
Profile profile_for(std::string_view target);

struct Value {
  ir::ValueId id;
  double bound;  // on its magnitude, NaN and infinity aside
  bool exact;    // it holds integers that its dtype holds exactly
};

class Draft {
 public:
  Draft(std::uint64_t seed, const Profile& profile);
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;

  // These use the generator's bits directly, so a seed means the same with every standard library.
  std::int64_t between(std::int64_t low, std::int64_t high);
  bool one_in(int count) { return between(1, count) == 1; }
  template <class T>
  T one_of(std::initializer_list<T> options) {
    return options.begin()[between(0, std::ssize(options) - 1)];
  }
  // Favours extents around those of tiles and vectors, and multiples of group sizes.
  std::int64_t extent();
  // Several times the profile's longest axis, so that it spans cache blocks and partial results.
  std::int64_t long_extent();
  int axis_of(ir::ValueId value) { return static_cast<int>(between(0, b.rank(value) - 1)); }
  std::vector<int> permutation(int rank);
  // In any order of the axes, and at times with gaps between the rows.
  Strides strides(const Shape& shape);

  Value input(DType dtype, const Shape& shape);
  // A new input that broadcasts to this value: whole, or a row, a column or a scalar.
  Value input_beside(const Value& value);
  // Indices in [0, extent) that come from data.
  ir::ValueId indices(const Shape& shape, const Size& extent);

  // An earlier value, most often the latest.
  Value operand();
  // Works out whether the value is still exact, given that its operands were.
  Value describe(ir::ValueId id, double bound, bool from_exact) const;
  // The same values clamped to [-limit, limit].
  Value clamped(const Value& value, double limit);
  void keep(Value value);

  // Gives the graph its outputs, and returns it.
  ir::Graph finish();

  ir::Graph graph;
  ir::Builder b{graph};
  const Profile& profile;
  DType dtype = DType::f32;
  // Some inputs hold NaN and infinities. Inexact values then go no further, since whether one
  // rounds to zero would decide between the two.
  bool wild = false;

 private:
  ir::ValueId as_output(const Value& value);

  std::mt19937_64 bits_;
  std::vector<Value> values_;
};

}  // namespace rabbet::random
