// Finds out for which other sizes some work would have gone exactly as it did.
//
// Traced sizes note each operation on them, and all that is learnt from them: the outcome of a
// comparison, or a value that was read. Nothing else can tell what a size is. So wherever those
// outcomes are the same, the work would take the same path, and its results need only new numbers.
//
// Reading `value()` ties the work to that one value. Code that is meant to serve many sizes
// computes with Size, compares, and reads no value that it does not depend on.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <type_traits>
#include <unordered_map>
#include <vector>

#include "rabbet/size.h"

namespace rabbet {

// A trace must outlive its sizes. One thread may use it until `close`, and any number afterwards.
class SizeTrace {
 public:
  // What each operation gives at one setting of the variables.
  using Values = std::vector<std::int64_t>;

  // The last five are outcomes, which must come out as they did.
  enum class Kind : std::uint8_t {
    variable,
    literal,
    arithmetic,
    gcd,
    equality,
    less,
    order,
    reading,
    // Two keys differed. Where they are equal the work would have merged more, but is still right.
    keys_apart
  };

  struct Step {
    Kind kind;
    Size::Operator op = {};
    int left = 0, right = 0;  // earlier steps
    std::int64_t value = 0;
  };

  explicit SizeTrace(std::span<const std::int64_t> variables);
  SizeTrace(const SizeTrace&) = delete;
  SizeTrace& operator=(const SizeTrace&) = delete;
  SizeTrace(SizeTrace&&) = delete;
  SizeTrace& operator=(SizeTrace&&) = delete;
  ~SizeTrace() = default;

  // The traced size of each variable. Whatever is computed from these is traced too.
  const std::vector<Size>& variables() const { return variables_; }

  // All that has been noted, starting with the variables.
  const std::vector<Step>& steps() const { return steps_; }
  // The step that gave a traced size.
  static std::optional<int> origin_of(const Size& size) {
    return size.trace_ != nullptr ? std::optional(size.step_) : std::nullopt;
  }

  // Ends the recording.
  void close();

  // Evaluates the recorded operations for other values of the variables. Returns nothing if a
  // comparison or a read value comes out differently.
  std::optional<Values> replay(std::span<const std::int64_t> variables) const;

  // The size with the value that `replay` gave it, still marked as varying but no longer traced.
  static Size settled(const Size& size, const Values& values);

  // The present value, with nothing noted. Only for verifiers and messages, and for estimates that
  // choose among ways that are all right at any size.
  static std::int64_t peek(const Size& size) { return size.value_; }

  // Makes such an estimate, with nothing noted of the sizes that it reads.
  template <class Estimate>
  requires std::is_arithmetic_v<std::invoke_result_t<Estimate>>
  static auto unnoted(const Estimate& estimate) {
    const Pause pause;
    return estimate();
  }

  // For work that stays right at any smaller size, such as sizing a buffer. It is the value itself,
  // or for a traced size the next power of two.
  static std::int64_t upper_bound(const Size& size);

  // Two numbers for a hash key. The work then depends only on which such sizes are equal.
  // It must be right whether or not it finds that two keys are.
  static std::pair<std::int64_t, int> key_of(const Size& size);

  static Size gcd(const Size& a, const Size& b);

  // As `gcd`, but a literal unless both sizes vary, since what divides a literal has few possible
  // values.
  static Size common_divisor(const Size& a, const Size& b);

 private:
  friend class Size;

  // Nothing is noted on this thread while one lives.
  struct Pause {
    Pause();
    Pause(const Pause&) = delete;
    Pause& operator=(const Pause&) = delete;
    ~Pause();
  };

  static SizeTrace* open_trace_of(const Size& a, const Size& b);
  static std::int64_t evaluate(const Step& step, std::int64_t left, std::int64_t right);
  // Returns the result, traced if an operand is.
  static Size note(Step step, const Size& a, const Size& b);
  int step_of(const Size& size);
  Size traced(int step);

  std::vector<Step> steps_;  // the variables first
  std::vector<Size> variables_;
  std::unordered_map<std::int64_t, int> literals_;
  std::unordered_map<std::uint64_t, int> operations_;
  std::unordered_map<std::int64_t, Size> keys_;  // by value
  bool is_open_ = true;
};

}  // namespace rabbet
