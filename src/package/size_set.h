// A set of the sizes at which a package can be called, with one bit for each.
//
// Export proves that a package has a plan for all its sizes by emptying such a set: a size leaves
// it only once every condition of some plan has been evaluated there, and holds.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "package/formula.h"
#include "rabbet/package.h"

namespace rabbet::package {

// A value for each of the package's sizes.
using Sizes = std::vector<std::int64_t>;

class SizeSet {
 public:
  static constexpr std::int64_t most_members = std::int64_t{1} << 24;

  // Holds every combination. Throws Error if there are more than `most_members`.
  explicit SizeSet(std::span<const SizeRange> ranges);

  bool empty() const;
  std::int64_t count() const;
  void add(const SizeSet& other);
  void remove(const SizeSet& other);

  // Keeps the members at which no condition is 0. Returns the conditions that removed any, which
  // tell the kept members from the removed ones as well as all the conditions do.
  std::vector<FormulaId> keep_where(const std::vector<Formula>& formulas,
                                    std::span<const FormulaId> conditions);

  // These two are for a set that is not empty. The first is the same in every run, and unlikely to
  // be round, or equal to another size.
  Sizes arbitrary_member() const;
  Sizes member_with_largest(const std::vector<Formula>& formulas, FormulaId formula) const;

 private:
  void read_member(std::int64_t number, Sizes& sizes) const;
  // Calls `visit` with the number of each member.
  template <class Visit>
  void for_each(const Visit& visit) const;
  // Calls `visit` with the number of each member and the formula's value there.
  template <class Visit>
  void for_each_value(const std::vector<Formula>& formulas, FormulaId formula,
                      const Visit& visit) const;

  std::vector<SizeRange> ranges_;
  std::vector<std::uint64_t> words_;
};

}  // namespace rabbet::package
