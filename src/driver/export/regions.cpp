// A variant is made by tuning the region at its largest missing sizes, and then making the winning
// choice again with traced sizes. That gives its launches as formulas, with their conditions.
#include "driver/export/regions.h"

#include <algorithm>
#include <limits>
#include <numeric>
#include <set>

#include "driver/pipeline.h"
#include "package/instantiate.h"
#include "support/convert_description.h"
#include "support/fail.h"
#include "support/log.h"
#include "tune/tuner.h"

namespace rabbet::driver {
namespace {

using package::FormulaId;
using Op = package::Formula::Op;

constexpr std::size_t most_variants = 1024;
// A choice that serves less than this part of its band gives way to one that serves this
// many times more.
constexpr std::int64_t narrow_ratio = 16;
constexpr std::int64_t wider_ratio = 2;

FormulaId varying_elements(const ir::Graph& graph, const package::TracedFormulas& traced,
                           package::FormulaTable& table) {
  FormulaId total = table.constant(0);
  for (ir::ValueId value = 0; value < graph.value_count(); ++value) {
    FormulaId elements = table.constant(1);
    for (const Size& extent : graph.shape(value)) {
      elements = table.combine(Op::multiply, elements, traced.of(extent));
    }
    total = table.as_constant(elements) ? total : table.combine(Op::add, total, elements);
  }
  return total;
}

std::vector<Size> marked(const package::Sizes& sizes) {
  std::vector<Size> result;
  std::ranges::transform(sizes, std::back_inserter(result), Size::varying);
  return result;
}

// The choices that the tuner did not reject: the measured ones by time, then the rest by estimate.
std::vector<target::Choice> runners_up(std::vector<target::Choice> choices,
                                       const tune::Decision& decision) {
  const auto report_of = [&](const target::Choice& choice) {
    const auto found = std::ranges::find(decision.choices, choice.name, &ChoiceReport::name);
    return found != decision.choices.end() ? *found : ChoiceReport();
  };
  std::erase_if(choices, [&](const target::Choice& choice) {
    return !choice.rejected.empty() || !report_of(choice).rejected.empty();
  });
  std::ranges::stable_sort(choices, {}, [&](const target::Choice& choice) {
    return report_of(choice).microseconds.value_or(std::numeric_limits<double>::infinity());
  });
  return choices;
}

}  // namespace

int ExportedRegions::add(const fusion::Region& region, const package::TracedFormulas& traced,
                         const package::SizeSet& sizes) {
  Entry entry{region, {}, varying_elements(region.graph, traced, draft_.table), sizes, sizes};
  entry.band.remove(sizes);
  std::string all_sizes = region.is_bundle ? "bundle" : "";
  entry.region.graph.for_each_size([&](Size& size) {
    all_sizes += fmt::format(" {}{}", size.varies() ? "~" : "", traced.of(size));
    if (size.varies()) {
      entry.formulas.push_back(traced.of(size));
      size = Size::varying(2);  // any one value, so that the text is the same for all sizes
    }
  });
  const auto [number, is_new] =
      numbers_.try_emplace(tune::region_key(entry.region) + all_sizes, entries_.size());
  if (is_new) {
    entries_.push_back(std::move(entry));
  } else {
    entries_[number->second].missing.add(sizes);
  }
  return number->second;
}

fusion::Region ExportedRegions::region_at(const Entry& entry, std::span<const Size> sizes) const {
  fusion::Region region = entry.region;
  auto formula = entry.formulas.begin();
  region.graph.for_each_size([&](Size& size) {
    if (size.varies()) {
      size = package::size_of(*formula++, sizes, draft_.table);
      size = size.varies() ? size : Size::varying(size.value());
    }
  });
  return region;
}

// Each round gives every unfinished region one more variant, so that their kernels compile
// together.
void ExportedRegions::plan_variants() {
  draft_.parts.regions.resize(entries_.size());
  while (true) {
    std::vector<int> numbers;
    std::vector<package::Sizes> sizes;
    std::vector<fusion::Region> regions;
    for (int number = 0; number < std::ssize(entries_); ++number) {
      if (Entry& entry = entries_[number]; !entry.missing.empty()) {
        if (entry.band.empty()) {
          start_band(entry);
        }
        numbers.push_back(number);
        sizes.push_back(entry.band.member_with_largest(draft_.table.formulas(), entry.elements));
        regions.push_back(region_at(entry, marked(sizes.back())));
      }
    }
    if (numbers.empty()) {
      break;
    }
    std::vector<const fusion::Region*> addresses;
    for (const fusion::Region& region : regions) {
      addresses.push_back(&region);
    }
    const auto decisions = decide(addresses, draft_.options, draft_.compilation);
    for (std::size_t i = 0; i < numbers.size(); ++i) {
      add_variant(numbers[i], sizes[i], *decisions[i]);
    }
  }
  compile_kernels();
}

// What is tuned at one size is taken to suit those with more than half as many elements.
void ExportedRegions::start_band(Entry& entry) {
  package::FormulaTable& table = draft_.table;
  const package::Sizes largest =
      entry.missing.member_with_largest(table.formulas(), entry.elements);
  const std::int64_t elements = package::size_of(entry.elements, marked(largest), table).value();
  const FormulaId half = table.constant(elements > 0 ? elements / 2 : -1);
  const FormulaId is_near = table.combine(Op::less, half, entry.elements);
  entry.band = entry.missing;
  entry.band_conditions = entry.band.keep_where(table.formulas(), {&is_near, 1});
}

void ExportedRegions::add_variant(int number, const package::Sizes& sizes,
                                  const tune::Decision& decision) {
  Entry& entry = entries_[number];
  const TracedChoice best = trace_best_choice(entry, sizes, decision);
  package::Variant variant = variant_of(best);
  for (const FormulaId condition : entry.band_conditions) {
    variant.conditions.push_back(draft_.stored.copy(condition));
  }
  const package::SizeSet& served = best.served;
  expect(!served.empty(), "a variant serves the sizes that it was made for");
  entry.missing.remove(served);
  entry.band.remove(served);
  log_message("region {} runs {} at {} sizes like {}", number, best.choice.name, served.count(),
              draft_.describe(sizes));

  package::Region& variants = draft_.parts.regions[number];
  variants.push_back(std::move(variant));
  if (variants.size() == most_variants && !entry.missing.empty()) {
    fail(
        "cannot export: the kernel {} is planned anew for too many sizes, and {} plans of it leave "
        "{} without one, such as {}. Narrow the range of that size, or make it static",
        variants.back().launches.front().name, most_variants, entry.missing.count(),
        draft_.describe(entry.missing.arbitrary_member()));
  }
}

// The winner may be illegal for the upper bounds of its sizes. It may also be tied to the value of
// one, as a product that sums groups of a varying number of rows is. Another family then takes
// over.
ExportedRegions::TracedChoice ExportedRegions::trace_best_choice(const Entry& entry,
                                                                 const package::Sizes& sizes,

                                                                 const tune::Decision& decision) {
  std::optional<TracedChoice> best = trace_choice(entry, sizes, decision.choice);
  const auto is_too_narrow = [&] {
    return !best || best->served.count() * narrow_ratio < entry.band.count();
  };
  if (!is_too_narrow()) {
    return std::move(*best);
  }
  const target::Target& target = draft_.compilation.target_context().target();
  target::RegionChoices listed = target::list_choices(region_at(entry, marked(sizes)), target);
  std::set<std::string> traced_families;
  for (const target::Choice& choice : runners_up(std::move(listed.choices), decision)) {
    if (!is_too_narrow() || traced_families.contains(choice.family)) {
      continue;
    }
    if (std::optional<TracedChoice> other = trace_choice(entry, sizes, choice)) {
      traced_families.insert(choice.family);
      if (!best || other->served.count() > best->served.count() * wider_ratio) {
        best.emplace(std::move(*other));
      }
    }
  }
  if (!best) {
    fail("cannot export: no choice for the kernel {} serves a range of sizes around {}",
         decision.choice.steps.front().kernel->name, draft_.describe(sizes));
  }
  return std::move(*best);
}

std::optional<ExportedRegions::TracedChoice> ExportedRegions::trace_choice(
    const Entry& entry, const package::Sizes& sizes, const target::Choice& choice) {
  auto trace = std::make_unique<SizeTrace>(sizes);
  std::optional<target::Choice> repeated = target::repeat_choice(
      choice, region_at(entry, trace->variables()), draft_.compilation.target_context().target());
  if (!repeated) {
    return std::nullopt;
  }
  std::vector<target::Generated> generated;
  for (const target::ChoiceStep& step : repeated->steps) {
    generated.push_back(step.candidate.generate());
  }
  std::vector<FormulaId> variables(sizes.size());
  std::iota(variables.begin(), variables.end(), 0);
  package::TracedFormulas formulas(*trace, variables, draft_.table);
  package::SizeSet served = entry.band;
  std::vector<FormulaId> conditions =
      served.keep_where(draft_.table.formulas(), formulas.conditions());
  return TracedChoice{std::move(trace),    std::move(*repeated),  std::move(generated),
                      std::move(formulas), std::move(conditions), std::move(served)};
}

package::Variant ExportedRegions::variant_of(const TracedChoice& traced) {
  const auto formula_for = [&](std::int64_t step) {
    const FormulaId id = traced.formulas.of_step(static_cast<int>(step));
    if (const std::optional<std::int64_t> constant = draft_.table.as_constant(id)) {
      return Description{*constant};
    }
    const Description number{std::int64_t{draft_.stored.copy(id)}};
    return Description{Description::Record{{std::string(package::formula_field), number}}};
  };

  package::Variant variant{draft_.stored.copy(traced.conditions)};
  for (const Size& bytes : traced.choice.temporary_bytes) {
    variant.temporary_bytes.push_back(draft_.stored.copy(traced.formulas.of(bytes)));
  }
  for (std::size_t i = 0; i < traced.generated.size(); ++i) {
    const target::ChoiceStep& step = traced.choice.steps[i];
    const auto& [kind, parameters] = traced.generated[i].launch;
    package::Launch launch{
        .name = step.kernel->name,
        .description = {kind, package::replace_records(parameters, traced_size_field, formula_for)},
        .buffers = step.buffers,
        .workspace_bytes = step.candidate.workspace_bytes};
    for (const target::Source& source : traced.generated[i].sources) {
      launch.kernels.push_back(kernel_number(source));
    }
    variant.launches.push_back(std::move(launch));
  }
  return variant;
}

int ExportedRegions::kernel_number(const target::Source& source) {
  const auto [number, is_new] = kernel_numbers_.try_emplace(key_of(source), sources_.size());
  if (is_new) {
    sources_.push_back(source);
  }
  return number->second;
}

void ExportedRegions::compile_kernels() {
  const std::vector<tune::Compiled> compiled = draft_.compilation.compile(sources_);
  for (std::size_t i = 0; i < compiled.size(); ++i) {
    if (!compiled[i]) {
      fail("cannot export: {}", compiled[i].refusal().reason);
    }
    binaries_.push_back(*compiled[i]);
    draft_.parts.kernels.push_back(binaries_.back()->code());
    draft_.parts.index.kernel_entries.push_back(sources_[i].entry);
  }
}

}  // namespace rabbet::driver
