// Integer expressions over a kernel's coordinates: the offsets of its loads and stores.
//
// An index is a constant plus multiples of digits, `(source / divisor) % extent`. That form is
// closed under every view, and the operations below keep it simplified, so that a reshape and its
// inverse give back an equal index. Nothing in it is ever negative.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "ir/graph.h"
#include "ir/layout.h"

namespace rabbet::ir {

// Every kernel runs over these three coordinates.
inline constexpr int batch_variable = 0;
inline constexpr int row_variable = 1;
inline constexpr int column_variable = 2;
// Variable `first_data_variable + i` is the result of instruction i: an index read from a tensor.
inline constexpr int first_data_variable = 3;

class Index;

struct Digit {
  int variable = 0;                     // the source, unless `nested` is set
  std::shared_ptr<const Index> nested;  // a source that does not split into digits of its own
  Size range;                           // the source is below this
  Size divisor;
  Size extent;

  // Whether the remainder has to be taken.
  bool wraps() const { return divisor * extent < range; }
};

struct Term {
  Size factor;
  Digit digit;
};

class Index {
 public:
  // NOLINTNEXTLINE(google-explicit-constructor)
  Index(Size constant = 0) : constant_(std::move(constant)) {}
  static Index variable(int variable, const Size& range);

  const std::vector<Term>& terms() const { return terms_; }
  const Size& constant() const { return constant_; }

  // An upper bound, which the index may or may not reach.
  Size bound() const;
  bool depends_on(int variable) const;
  // The variable's range, or nothing if the index does not depend on the variable.
  std::optional<Size> range_of(int variable) const;
  // The variables that the index depends on: ascending, each once.
  std::vector<int> variables() const;
  // The factor of a variable that appears only whole (0 if it is absent), else nothing.
  std::optional<Size> stride(int variable) const;

  Index substitute(int variable, const Index& replacement) const;
  std::int64_t evaluate(const std::function<std::int64_t(int variable)>& value_of) const;

  friend Index operator+(const Index& a, const Index& b);
  friend Index operator*(const Index& index, const Size& factor);
  friend Index operator/(const Index& index, const Size& divisor);
  friend Index operator%(const Index& index, const Size& modulus);
  friend std::strong_ordering operator<=>(const Index& a, const Index& b);
  friend bool operator==(const Index& a, const Index& b) { return std::is_eq(a <=> b); }

 private:
  struct Parts;

  void add_term(const Size& factor, Digit digit);
  void normalize();
  // Writes the index as base * high + low, with all it can in `high`; `low` may still reach `base`.
  Parts split_at(const Size& base) const;
  // A split at some divisor of `limit` whose low part stays below that divisor.
  std::optional<Parts> split_below(const Size& limit) const;

  std::vector<Term> terms_;
  Size constant_;
};

// Whether the index depends on the coordinates alone, and on no index read from a tensor.
bool is_static(const Index& index);

// One index for each axis of a tensor.
using Coordinates = std::vector<Index>;

Index offset_in(const Layout& layout, const Coordinates& at);
Index flatten(const Coordinates& at, const Shape& shape);
Coordinates unflatten(const Index& position, const Shape& shape);

// Where a view's element `at` lies in its operand. Not for AsStrided.
Coordinates operand_coordinates(const View& view, const Shape& operand, const Coordinates& at);

// How an index changes over a run: `length` consecutive values of a variable, starting at a
// multiple of `length`. Data variables count as fixed.
struct RunPattern {
  enum Kind { uniform, contiguous, scattered } kind;
  Size multiple;  // divides the index at the start of every run; 0 if that is always 0
};
RunPattern run_pattern(const Index& index, int variable, std::int64_t length);

// How much the index grows from each element of a run to the next, except where a remainder wraps.
// A wrap only takes it back, so a run whose ends lie that many steps apart has none.
std::optional<Size> step_between_wraps(const Index& index, int variable, std::int64_t length);

// Whether the index has one value over each run, that is, whether its `run_pattern` is uniform.
bool is_fixed_over_runs(const Index& index, int variable, const Size& length);

// A C++ expression, such as "row * 4096 + column % 64".
std::string to_string(const Index& index, const std::function<std::string(int)>& variable_name,
                      const std::function<std::string(const Size&)>& size_text);

}  // namespace rabbet::ir
