// Extents, strides and offsets, which may change from one call to the next.
#pragma once

#include <compare>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

namespace rabbet {

struct SizeFormula;
class SizeTrace;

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

  std::int64_t value() const {
    if (trace_ != nullptr) {
      note_reading();
    }
    return value_;
  }
  bool varies() const { return varies_; }
  const SizeFormula* formula() const { return formula_.get(); }

  // This size for the given values of the variables: still marked, without its formula.
  Size specialized(std::span<const std::int64_t> variables) const;

  friend bool operator==(const Size& a, const Size& b) {
    if (is_traced(a, b)) {
      note_equality(a, b);
    }
    return a.value_ == b.value_;
  }
  friend std::strong_ordering operator<=>(const Size& a, const Size& b) {
    if (is_traced(a, b)) {
      note_order(a, b);
    }
    return a.value_ <=> b.value_;
  }

  friend bool operator<(const Size& a, const Size& b) {
    if (is_traced(a, b)) {
      note_less(a, b);
    }
    return a.value_ < b.value_;
  }
  friend bool operator>(const Size& a, const Size& b) { return b < a; }
  friend bool operator<=(const Size& a, const Size& b) { return !(b < a); }
  friend bool operator>=(const Size& a, const Size& b) { return !(a < b); }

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

  // The planner traces sizes, to learn for which others its work holds. No user's size is traced.
  friend class SizeTrace;
  static bool is_traced(const Size& a, const Size& b) {
    return a.trace_ != nullptr || b.trace_ != nullptr;
  }
  static Size note_arithmetic(Operator op, const Size& a, const Size& b);
  static void note_equality(const Size& a, const Size& b);
  static void note_order(const Size& a, const Size& b);
  static void note_less(const Size& a, const Size& b);
  void note_reading() const;

  std::int64_t value_;
  bool varies_ = false;
  int step_ = 0;  // in the trace
  SizeTrace* trace_ = nullptr;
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

bool divides(const Size& divisor, const Size& number);
Size ceil_div(const Size& a, const Size& b);
Size element_count(const Shape& shape);
Strides contiguous_strides(const Shape& shape);

}  // namespace rabbet
