#include "package/size_set.h"

#include <algorithm>
#include <bit>
#include <limits>

#include "support/fail.h"
#include "support/interrupt.h"

namespace rabbet::package {
namespace {

constexpr int word_bits = 64;

// The odd number nearest to 2^64 over the golden ratio, whose multiples are spread evenly.
constexpr std::uint64_t scrambler = 0x9e3779b97f4a7c15;

}  // namespace

SizeSet::SizeSet(std::span<const SizeRange> ranges) : ranges_(ranges.begin(), ranges.end()) {
  double members = 1;
  for (const auto& [least, most] : ranges) {
    if (least < 0 || most < least) {
      fail("a size cannot range from {} to {}", least, most);
    }
    members *= static_cast<double>(most - least) + 1;
  }
  if (members > most_members) {
    fail(
        "the dynamic sizes have {:.0f} combinations, and export checks at most {}. Narrow a range, "
        "or make a size a multiple of a smaller one",
        members, most_members);
  }
  const auto count = static_cast<std::size_t>(members);
  words_.assign(count / word_bits, ~std::uint64_t{0});
  words_.push_back((std::uint64_t{1} << count % word_bits) - 1);
}

bool SizeSet::empty() const {
  return std::ranges::all_of(words_, [](std::uint64_t word) { return word == 0; });
}

std::int64_t SizeSet::count() const {
  std::int64_t members = 0;
  for (const std::uint64_t word : words_) {
    members += std::popcount(word);
  }
  return members;
}

void SizeSet::add(const SizeSet& other) {
  for (std::size_t i = 0; i < words_.size(); ++i) {
    words_[i] |= other.words_[i];
  }
}

void SizeSet::remove(const SizeSet& other) {
  for (std::size_t i = 0; i < words_.size(); ++i) {
    words_[i] &= ~other.words_[i];
  }
}

void SizeSet::read_member(std::int64_t number, Sizes& sizes) const {
  std::int64_t* size = sizes.data();
  for (const auto& [least, most] : ranges_) {
    const std::int64_t values = most - least + 1;
    *size++ = least + number % values;
    number /= values;
  }
}

template <class Visit>
void SizeSet::for_each(const Visit& visit) const {
  std::int64_t first = 0;
  for (const std::uint64_t word : words_) {
    for (std::uint64_t bits = word; bits != 0; bits &= bits - 1) {
      visit(first + std::countr_zero(bits));
    }
    first += word_bits;
  }
}

template <class Visit>
void SizeSet::for_each_value(const std::vector<Formula>& formulas, FormulaId formula,
                             const Visit& visit) const {
  check_interrupt();
  FormulaCopier needed(formulas);
  const FormulaId result = needed.copy(formula);
  Sizes sizes(ranges_.size());
  std::vector<std::int64_t> values(needed.copies().size());
  for_each([&](std::int64_t number) {
    read_member(number, sizes);
    evaluate(needed.copies(), sizes, values);
    visit(number, values[result]);
  });
}

std::vector<FormulaId> SizeSet::keep_where(const std::vector<Formula>& formulas,
                                           std::span<const FormulaId> conditions) {
  std::vector<FormulaId> telling;
  for (const FormulaId condition : conditions) {
    bool removed = false;
    for_each_value(formulas, condition, [&](std::int64_t number, std::int64_t value) {
      if (value == 0) {
        words_[number / word_bits] &= ~(std::uint64_t{1} << number % word_bits);
        removed = true;
      }
    });
    if (removed) {
      telling.push_back(condition);
    }
  }
  return telling;
}

Sizes SizeSet::arbitrary_member() const {
  std::uint64_t lowest = std::numeric_limits<std::uint64_t>::max();
  Sizes sizes(ranges_.size());
  for_each([&](std::int64_t number) {
    if (const std::uint64_t rank = (number + 1) * scrambler; rank <= lowest) {
      lowest = rank;
      read_member(number, sizes);
    }
  });
  return sizes;
}

Sizes SizeSet::member_with_largest(const std::vector<Formula>& formulas, FormulaId formula) const {
  std::int64_t largest = std::numeric_limits<std::int64_t>::min();
  std::int64_t member = 0;
  for_each_value(formulas, formula, [&](std::int64_t number, std::int64_t value) {
    if (value >= largest) {
      largest = value;
      member = number;
    }
  });
  Sizes sizes(ranges_.size());
  read_member(member, sizes);
  return sizes;
}

}  // namespace rabbet::package
