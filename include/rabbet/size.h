// Extents, strides and offsets, which may change from one call to the next.
#pragma once

#include <compare>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

namespace rabbet {

struct SizeFormula;

// A number that always has a present value, and remembers whether another call may give it another.
//
// While a graph is built, a varying size carries the formula that derives it from the graph's size
// variables. A plan is made for concrete values, so there the formula is gone and only the mark is
// left: kernels take marked sizes as arguments and the rest as literals. Comparisons see values
// only.
class Size {
 public:
  Size(std::int64_t value = 0) : value_(value) {}  // NOLINT(google-explicit-constructor)

  static Size variable(int index, std::int64_t example);
  static Size varying(std::int64_t value);

  std::int64_t value() const { return value_; }
  bool varies() const { return varies_; }
  const SizeFormula* formula() const { return formula_.get(); }

  // This size for the given values of the variables: still marked, without its formula.
  Size specialized(std::span<const std::int64_t> variables) const;

  friend bool operator==(const Size& a, const Size& b) { return a.value_ == b.value_; }
  friend auto operator<=>(const Size& a, const Size& b) { return a.value_ <=> b.value_; }

  // These throw Error on overflow and on division by zero. Division rounds down.
  friend Size operator+(const Size& a, const Size& b);
  friend Size operator-(const Size& a, const Size& b);
  friend Size operator*(const Size& a, const Size& b);
  friend Size operator/(const Size& a, const Size& b);
  friend Size operator%(const Size& a, const Size& b);
  friend Size min(const Size& a, const Size& b);
  friend Size max(const Size& a, const Size& b);

 private:
  enum class Operator : std::uint8_t {
    variable,
    add,
    subtract,
    multiply,
    divide,
    modulo,
    min,
    max
  };
  friend struct SizeFormula;
  static Size apply(Operator op, const Size& a, const Size& b);

  std::int64_t value_;
  bool varies_ = false;
  std::shared_ptr<const SizeFormula> formula_;
};

struct SizeFormula {
  using Operator = Size::Operator;
  Operator op;
  int variable = 0;
  Size left, right;
};

using Shape = std::vector<Size>;
using Strides = std::vector<Size>;  // in elements, never negative

Size ceil_div(const Size& a, const Size& b);
Size element_count(const Shape& shape);
Strides contiguous_strides(const Shape& shape);

}  // namespace rabbet
