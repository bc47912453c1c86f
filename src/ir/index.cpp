#include "ir/index.h"

#include <algorithm>

#include "support/size_trace.h"

namespace rabbet::ir {
namespace {

std::strong_ordering compare_sources(const Digit& a, const Digit& b) {
  if (a.nested && b.nested) {
    return *a.nested <=> *b.nested;
  }
  if (a.nested || b.nested) {
    return (a.nested != nullptr) <=> (b.nested != nullptr);
  }
  return a.variable <=> b.variable;
}

std::strong_ordering compare_digits(const Digit& a, const Digit& b) {
  if (const auto order = compare_sources(a, b); std::is_neq(order)) {
    return order;
  }
  if (const auto order = a.divisor <=> b.divisor; std::is_neq(order)) {
    return order;
  }
  return a.extent <=> b.extent;
}

// Whether `high` is the next digit up from `low`, with the factor that makes them one digit.
bool continues(const Term& low, const Term& high) {
  const Size& extent = low.digit.extent;
  return std::is_eq(compare_sources(low.digit, high.digit)) &&
         high.digit.divisor == low.digit.divisor * extent && high.factor == low.factor * extent;
}

// Whether a term is a digit below `base` plus a digit that counts in units of `base`.
bool straddles(const Term& term, const Size& base) {
  if (!divides(term.factor, base)) {
    return false;
  }
  const Size steps = base / term.factor;
  const Size& extent = term.digit.extent;
  return steps < extent && (!term.digit.wraps() || divides(steps, extent));
}

Digit digit_of(const Index& source, const Size& divisor, const Size& extent) {
  return {0, std::make_shared<Index>(source), source.bound() + 1, divisor, extent};
}

// A variable that counts the elements of one run.
constexpr int lane = -1;

Index by_lanes(const Index& index, int variable, const Size& length) {
  const Size runs = ceil_div(index.range_of(variable).value_or(1), length);
  return index.substitute(variable,
                          Index::variable(variable, runs) * length + Index::variable(lane, length));
}

// The index's growth with the lane wherever no remainder wraps. Nothing if it divides the lane.
std::optional<Size> growth_with_lane(const Index& index) {
  Size growth = 0;
  for (const auto& [factor, digit] : index.terms()) {
    if (digit.nested ? !digit.nested->depends_on(lane) : digit.variable != lane) {
      continue;
    }
    const std::optional<Size> inner = digit.nested ? growth_with_lane(*digit.nested) : Size(1);
    if (!inner || digit.divisor.varies() || digit.divisor != 1) {
      return std::nullopt;
    }
    growth = growth + factor * *inner;
  }
  return growth;
}

// Most indices are linear in the variable, and need no substitution.
RunPattern linear_pattern(const Index& index, int variable, const Size& stride,
                          std::int64_t length) {
  const Size step = length > 1 ? stride : Size(0);
  if (step > 1) {
    return {RunPattern::scattered, 1};
  }
  Size multiple = index.constant();
  for (const auto& [factor, digit] : index.terms()) {
    if (digit.nested || digit.variable != variable) {
      multiple = SizeTrace::gcd(multiple, factor);
    } else if (digit.range > length) {
      multiple = SizeTrace::gcd(multiple, stride * length);
    }
  }
  return {step == 0 ? RunPattern::uniform : RunPattern::contiguous, multiple};
}

}  // namespace

// index = base * high + low
struct Index::Parts {
  Size base;
  Index high, low;
};

Index Index::variable(int variable, const Size& range) {
  Index index;
  index.add_term(1, {variable, nullptr, range, 1, range});
  return index;
}

void Index::add_term(const Size& factor, Digit digit) {
  if (digit.divisor * (digit.extent - 1) >= digit.range) {
    digit.extent = ceil_div(digit.range, digit.divisor);
  }
  if (factor == 0 || digit.extent <= 1) {
    return;
  }
  if (digit.nested && digit.divisor == 1 && !digit.wraps()) {
    *this = *this + *digit.nested * factor;
    return;
  }
  terms_.push_back({factor, std::move(digit)});
}

void Index::normalize() {
  std::sort(terms_.begin(), terms_.end(), [](const Term& a, const Term& b) {
    return std::is_lt(compare_digits(a.digit, b.digit));
  });
  for (std::size_t i = terms_.size(); i-- > 1;) {
    if (std::is_eq(compare_digits(terms_[i - 1].digit, terms_[i].digit))) {
      terms_[i - 1].factor = terms_[i - 1].factor + terms_[i].factor;
      terms_.erase(terms_.begin() + static_cast<std::ptrdiff_t>(i));
    }
  }
  for (auto low = terms_.begin(); low != terms_.end(); ++low) {
    const auto high = std::find_if(low + 1, terms_.end(),
                                   [&](const Term& term) { return continues(*low, term); });
    if (high != terms_.end()) {
      Term joined = std::move(*low);
      joined.digit.extent = joined.digit.extent * high->digit.extent;
      terms_.erase(high);
      terms_.erase(low);
      add_term(joined.factor, std::move(joined.digit));
      normalize();
      return;
    }
  }
}

Index::Parts Index::split_at(const Size& base) const {
  const bool small_constant = constant_ < base;
  Parts parts{base, small_constant ? Size(0) : constant_ / base,
              small_constant ? constant_ : constant_ % base};
  for (const Term& term : terms_) {
    if (divides(base, term.factor)) {
      parts.high.add_term(term.factor == base ? Size(1) : term.factor / base, term.digit);
    } else if (straddles(term, base)) {
      const Size steps = base / term.factor;
      Digit low = term.digit;
      Digit high = term.digit;
      low.extent = steps;
      high.divisor = high.divisor * steps;
      high.extent = ceil_div(high.extent, steps);
      parts.low.add_term(term.factor, std::move(low));
      parts.high.add_term(1, std::move(high));
    } else {
      parts.low.add_term(term.factor, term.digit);
    }
  }
  parts.high.normalize();
  parts.low.normalize();
  return parts;
}

std::optional<Index::Parts> Index::split_below(const Size& limit) const {
  std::vector<Size> factors;
  factors.reserve(terms_.size());
  for (const Term& term : terms_) {
    factors.push_back(term.factor);
  }
  std::sort(factors.begin(), factors.end(), std::greater<>());
  Size base = limit;
  for (const Size& factor : factors) {
    base = SizeTrace::common_divisor(base, factor);
    if (base == 1) {
      break;
    }
    if (Parts parts = split_at(base); parts.low.bound() < base) {
      return parts;
    }
  }
  return std::nullopt;
}

Index operator+(const Index& a, const Index& b) {
  Index sum = a;
  sum.constant_ = sum.constant_ + b.constant_;
  if (!b.terms_.empty()) {
    sum.terms_.insert(sum.terms_.end(), b.terms_.begin(), b.terms_.end());
    sum.normalize();
  }
  return sum;
}

Index operator*(const Index& index, const Size& factor) {
  if (factor == 0) {
    return {};
  }
  Index product = index;
  product.constant_ = product.constant_ * factor;
  for (Term& term : product.terms_) {
    term.factor = term.factor * factor;
  }
  return product;
}

Index operator/(const Index& index, const Size& divisor) {
  if (divisor == 1) {
    return index;
  }
  Index::Parts parts = index.split_at(divisor);
  if (parts.low.bound() < divisor) {
    return parts.high;
  }
  if (const auto finer = parts.low.split_below(divisor)) {
    return parts.high + finer->high / (divisor / finer->base);
  }
  parts.high.add_term(1, digit_of(parts.low, divisor, parts.low.bound() / divisor + 1));
  parts.high.normalize();
  return parts.high;
}

Index operator%(const Index& index, const Size& modulus) {
  if (index.bound() < modulus) {
    return index;
  }
  Index low = index.split_at(modulus).low;
  if (low.bound() < modulus) {
    return low;
  }
  if (const auto finer = low.split_below(modulus)) {
    return finer->high % (modulus / finer->base) * finer->base + finer->low;
  }
  Index remainder;
  remainder.add_term(1, digit_of(low, 1, modulus));
  return remainder;
}

std::strong_ordering operator<=>(const Index& a, const Index& b) {
  if (const auto order = a.constant_ <=> b.constant_; std::is_neq(order)) {
    return order;
  }
  return std::lexicographical_compare_three_way(
      a.terms_.begin(), a.terms_.end(), b.terms_.begin(), b.terms_.end(),
      [](const Term& left, const Term& right) {
        const auto order = compare_digits(left.digit, right.digit);
        return std::is_neq(order) ? order : left.factor <=> right.factor;
      });
}

Size Index::bound() const {
  Size bound = constant_;
  for (const Term& term : terms_) {
    bound = bound + term.factor * (term.digit.extent - 1);
  }
  return bound;
}

bool Index::depends_on(int variable) const {
  return range_of(variable).has_value();
}

std::optional<Size> Index::range_of(int variable) const {
  for (const Term& term : terms_) {
    if (!term.digit.nested && term.digit.variable == variable) {
      return term.digit.range;
    }
    if (auto range = term.digit.nested ? term.digit.nested->range_of(variable) : std::nullopt) {
      return range;
    }
  }
  return std::nullopt;
}

std::vector<int> Index::variables() const {
  std::vector<int> found;
  for (const Term& term : terms_) {
    if (term.digit.nested) {
      const std::vector<int> inner = term.digit.nested->variables();
      found.insert(found.end(), inner.begin(), inner.end());
    } else {
      found.push_back(term.digit.variable);
    }
  }
  std::sort(found.begin(), found.end());
  found.erase(std::unique(found.begin(), found.end()), found.end());
  return found;
}

std::optional<Size> Index::stride(int variable) const {
  Size stride = 0;
  for (const auto& [factor, digit] : terms_) {
    if (digit.nested ? !digit.nested->depends_on(variable) : digit.variable != variable) {
      continue;
    }
    if (digit.nested || digit.divisor != 1 || digit.wraps()) {
      return std::nullopt;
    }
    stride = factor;
  }
  return stride;
}

Index Index::substitute(int variable, const Index& replacement) const {
  Index result(constant_);
  Index replaced;
  for (const auto& [factor, digit] : terms_) {
    if (digit.nested ? !digit.nested->depends_on(variable) : digit.variable != variable) {
      result.terms_.push_back({factor, digit});
      continue;
    }
    const Index source =
        digit.nested ? digit.nested->substitute(variable, replacement) : replacement;
    const Index quotient = source / digit.divisor;
    replaced = replaced + (digit.wraps() ? quotient % digit.extent : quotient) * factor;
  }
  return result + replaced;
}

std::int64_t Index::evaluate(const std::function<std::int64_t(int)>& value_of) const {
  std::int64_t value = constant_.value();
  for (const auto& [factor, digit] : terms_) {
    const std::int64_t source =
        digit.nested ? digit.nested->evaluate(value_of) : value_of(digit.variable);
    value += factor.value() * (source / digit.divisor.value() % digit.extent.value());
  }
  return value;
}

bool is_static(const Index& index) {
  const std::vector<int> variables = index.variables();
  return variables.empty() || variables.back() < first_data_variable;
}

RunPattern run_pattern(const Index& index, int variable, std::int64_t length) {
  if (const std::optional<Size> stride = index.stride(variable)) {
    return linear_pattern(index, variable, *stride, length);
  }
  const Index by_lane = by_lanes(index, variable, length);
  const std::optional<Size> step = by_lane.stride(lane);
  if (!step || *step > 1) {
    return {RunPattern::scattered, 1};
  }
  Size multiple = by_lane.constant();
  for (const Term& term : by_lane.terms()) {
    if (term.digit.nested || term.digit.variable != lane) {
      multiple = SizeTrace::gcd(multiple, term.factor);
    }
  }
  return {*step == 0 ? RunPattern::uniform : RunPattern::contiguous, multiple};
}

std::optional<Size> step_between_wraps(const Index& index, int variable, std::int64_t length) {
  return growth_with_lane(by_lanes(index, variable, length));
}

bool is_fixed_over_runs(const Index& index, int variable, const Size& length) {
  if (const std::optional<Size> stride = index.stride(variable)) {
    return *stride == 0 || length == 1;
  }
  return !by_lanes(index, variable, length).depends_on(lane);
}

std::string to_string(const Index& index, const std::function<std::string(int)>& variable_name,
                      const std::function<std::string(const Size&)>& size_text) {
  std::string text;
  for (const auto& [factor, digit] : index.terms()) {
    text += text.empty() ? "" : " + ";
    text += digit.nested ? "(" + to_string(*digit.nested, variable_name, size_text) + ")"
                         : variable_name(digit.variable);
    text += digit.divisor != 1 ? " / " + size_text(digit.divisor) : "";
    text += digit.wraps() ? " % " + size_text(digit.extent) : "";
    text += factor != 1 ? " * " + size_text(factor) : "";
  }
  if (text.empty()) {
    return size_text(index.constant());
  }
  return index.constant() != 0 ? text + " + " + size_text(index.constant()) : text;
}

}  // namespace rabbet::ir
