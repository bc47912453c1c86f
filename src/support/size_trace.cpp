#include "support/size_trace.h"

#include <bit>
#include <numeric>

#include "support/fail.h"

namespace rabbet {
namespace {

constexpr int step_bits = 28;

thread_local int pauses = 0;

}  // namespace

SizeTrace::Pause::Pause() {
  ++pauses;
}

SizeTrace::Pause::~Pause() {
  --pauses;
}

SizeTrace::SizeTrace(std::span<const std::int64_t> variables) {
  for (const std::int64_t value : variables) {
    steps_.push_back({.kind = Kind::variable, .value = value});
    variables_.push_back(traced(static_cast<int>(steps_.size()) - 1));
  }
}

void SizeTrace::close() {
  is_open_ = false;
  literals_ = {};
  operations_ = {};
  keys_ = {};
}

std::optional<SizeTrace::Values> SizeTrace::replay(std::span<const std::int64_t> variables) const {
  expect(variables.size() == variables_.size(), "there is a value for each variable");
  Values values(variables.begin(), variables.end());
  values.reserve(steps_.size());
  for (const Step& step : std::span(steps_).subspan(variables.size())) {
    values.push_back(step.kind == Kind::literal
                         ? step.value
                         : evaluate(step, values[step.left], values[step.right]));
    if (step.kind >= Kind::equality && values.back() != step.value) {
      return std::nullopt;
    }
  }
  return values;
}

Size SizeTrace::settled(const Size& size, const Values& values) {
  return size.trace_ != nullptr ? Size::varying(values.at(size.step_)) : size;
}

std::pair<std::int64_t, int> SizeTrace::key_of(const Size& size) {
  if (SizeTrace* trace = open_trace_of(size, size)) {
    if (const auto known = trace->keys_.find(size.value_); known != trace->keys_.end()) {
      note({Kind::equality}, known->second, size);
    } else {
      for (const auto& [value, other] : trace->keys_) {
        note({Kind::keys_apart}, other, size);
      }
      trace->keys_.emplace(size.value_, size);
    }
    return {size.value_, 2};
  }
  return {size.value_, size.varies_ ? 1 : 0};
}

std::int64_t SizeTrace::upper_bound(const Size& size) {
  if (open_trace_of(size, size) == nullptr) {
    return size.value_;
  }
  const auto positive = static_cast<std::uint64_t>(std::max<std::int64_t>(size.value_, 1));
  const auto bound = static_cast<std::int64_t>(std::bit_ceil(positive));
  note({Kind::less}, bound, size);
  return bound;
}

Size SizeTrace::gcd(const Size& a, const Size& b) {
  return a.varies_ || b.varies_ ? note({Kind::gcd}, a, b) : Size(std::gcd(a.value_, b.value_));
}

Size SizeTrace::common_divisor(const Size& a, const Size& b) {
  const Size divisor = gcd(a, b);
  return a.varies_ && b.varies_ ? divisor : Size(divisor.value());
}

SizeTrace* SizeTrace::open_trace_of(const Size& a, const Size& b) {
  SizeTrace* trace = a.trace_ != nullptr ? a.trace_ : b.trace_;
  return trace != nullptr && trace->is_open_ && pauses == 0 ? trace : nullptr;
}

std::int64_t SizeTrace::evaluate(const Step& step, std::int64_t left, std::int64_t right) {
  switch (step.kind) {
    case Kind::arithmetic:
      return Size::apply(step.op, left, right).value_;
    case Kind::gcd:
      return std::gcd(left, right);
    case Kind::equality:
    case Kind::keys_apart:
      return left == right ? 1 : 0;
    case Kind::less:
      return left < right ? 1 : 0;
    case Kind::order:
      return (left > right ? 1 : 0) - (left < right ? 1 : 0);
    default:
      return left;
  }
}

Size SizeTrace::note(Step step, const Size& a, const Size& b) {
  SizeTrace* trace = open_trace_of(a, b);
  if (trace == nullptr) {
    return Size::varying(evaluate(step, a.value_, b.value_));
  }
  step.left = trace->step_of(a);
  step.right = trace->step_of(b);
  const auto what = static_cast<std::uint64_t>(step.kind) << 4 | static_cast<int>(step.op);
  const std::uint64_t key = (what << step_bits | step.left) << step_bits | step.right;
  if (const auto known = trace->operations_.find(key); known != trace->operations_.end()) {
    return trace->traced(known->second);
  }
  const int number = static_cast<int>(trace->steps_.size());
  expect(number < 1 << step_bits, "a step's number fits its key");
  step.value = evaluate(step, a.value_, b.value_);
  trace->steps_.push_back(step);
  trace->operations_.emplace(key, number);
  return trace->traced(number);
}

int SizeTrace::step_of(const Size& size) {
  if (size.trace_ != nullptr) {
    expect(size.trace_ == this, "sizes of two traces never meet");
    return size.step_;
  }
  const auto [literal, is_new] = literals_.try_emplace(size.value_, steps_.size());
  if (is_new) {
    steps_.push_back({.kind = Kind::literal, .value = size.value_});
  }
  return literal->second;
}

Size SizeTrace::traced(int step) {
  Size size = Size::varying(steps_[step].value);
  size.trace_ = this;
  size.step_ = step;
  return size;
}

Size Size::note_arithmetic(Operator op, const Size& a, const Size& b) {
  return SizeTrace::note({SizeTrace::Kind::arithmetic, op}, a, b);
}

void Size::note_equality(const Size& a, const Size& b) {
  SizeTrace::note({SizeTrace::Kind::equality}, a, b);
}

void Size::note_order(const Size& a, const Size& b) {
  SizeTrace::note({SizeTrace::Kind::order}, a, b);
}

void Size::note_less(const Size& a, const Size& b) {
  SizeTrace::note({SizeTrace::Kind::less}, a, b);
}

void Size::note_reading() const {
  SizeTrace::note({SizeTrace::Kind::reading}, *this, *this);
}

}  // namespace rabbet
