#include "fusion/simulate.h"

#include <cmath>
#include <deque>

#include "fusion/simulate_kernel.h"
#include "fusion/verify.h"
#include "ir/text.h"
#include "passes/pipeline.h"
#include "passes/specialize.h"
#include "support/contains.h"
#include "support/fail.h"

namespace rabbet::fusion {
namespace {

using interpreter::Tensor;

Schedule verified_schedule(const ir::Graph& graph, const std::vector<ir::Form>& forms) {
  const Partition cut = partition_graph(graph, false, forms);
  verify(cut);
  Schedule schedule = extract_regions(cut);
  verify(schedule, graph);
  return schedule;
}

Split split_as_far_as_possible(const Region& region, SplitRule rule) {
  const LibraryAccepts takes_all = [](const ir::Kernel&) { return true; };
  const LibraryAccepts accepts = rule.epilogue == Epilogue::bias ? takes_all : nullptr;
  verify(partition(region.graph, {false, rule.operands}, rule, accepts));
  if (Refusable<Split> split = split_region(region, rule, accepts)) {
    return *split;
  }
  rule.block = 0;
  rule.k_pieces = 1;
  return *split_region(region, rule, accepts);
}

std::vector<std::int64_t> offsets_in(const ir::Layout& layout) {
  std::vector<std::int64_t> offsets = interpreter::offsets_of(
      interpreter::values_of(layout.shape), interpreter::values_of(layout.strides));
  for (std::int64_t& offset : offsets) {
    offset += layout.offset.value();
  }
  return offsets;
}

void run_region(const RegionStep& step, const SplitRule& rule, std::deque<Memory>& memories) {
  const Split split = split_as_far_as_possible(step.region, rule);
  std::vector<Address> addresses(step.bindings.size() + split.temporary_bytes.size());
  for (std::size_t i = 0; i < step.bindings.size(); ++i) {
    addresses[i] = {&memories[step.bindings[i].buffer], step.bindings[i].layout.offset.value()};
  }
  for (const SplitKernel& launch : split.kernels) {
    std::vector<Address> buffers;
    for (const int number : launch.buffers) {
      const DType dtype = launch.kernel.buffers[buffers.size()].dtype;
      if (addresses[number].memory == nullptr) {
        const std::int64_t bytes = split.temporary_bytes[number - step.bindings.size()].value();
        addresses[number] = {&memories.emplace_back(dtype, bytes / byte_size(dtype)), 0};
      }
      buffers.push_back(addresses[number]);
    }
    simulate_kernel(launch.kernel, buffers);
  }
}

void expect_close(const Tensor& wanted, const Memory& memory, const ir::Layout& layout) {
  const double tolerance = byte_size(wanted.dtype) >= 4 ? 2e-4 : 0.13;
  const std::vector<std::int64_t> offsets = offsets_in(layout);
  for (std::int64_t i = 0; i < wanted.count(); ++i) {
    const double got = memory.values.as_double(memory.checked(offsets[i], true));
    const double want = wanted.as_double(i);
    const bool is_close = is_float(wanted.dtype) && std::isfinite(want) &&
                          std::abs(got - want) <= tolerance * (1 + std::abs(want));
    if (got != want && !is_close && !(std::isnan(got) && std::isnan(want))) {
      fail("element {} is {}, not {}", i, got, want);
    }
  }
}

void run_and_compare(const Schedule& schedule, const SplitRule& rule,
                     const std::vector<Tensor>& inputs, const interpreter::Results& wanted) {
  std::deque<Memory> memories;
  for (const Buffer& buffer : schedule.buffers) {
    memories.emplace_back(buffer.dtype, ir::span(buffer.layout).value());
  }
  for (std::size_t input = 0; input < inputs.size(); ++input) {
    const std::vector<std::int64_t> offsets = offsets_in(schedule.buffers[input].layout);
    for (std::int64_t i = 0; i < inputs[input].count(); ++i) {
      memories[input].values.copy_element(offsets[i], inputs[input], i);
      memories[input].written[offsets[i]] = true;
    }
  }
  for (const auto& step : schedule.steps) {
    run_region(std::get<RegionStep>(step), rule, memories);
  }
  for (std::size_t i = 0; i < schedule.outputs.size(); ++i) {
    const Placement& placement = schedule.outputs[i];
    if (schedule.buffers[placement.buffer].kind != Buffer::Kind::input) {
      expect_close(wanted.outputs[i], memories[placement.buffer], placement.layout);
    }
  }
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    expect_close(wanted.inputs[i], memories[i], schedule.buffers[i].layout);
  }
}

}  // namespace

std::vector<const RegionStep*> Planned::regions() const {
  std::vector<const RegionStep*> all;
  for (const auto& step : schedule.steps) {
    if (const auto* region = std::get_if<RegionStep>(&step)) {
      all.push_back(region);
    }
  }
  return all;
}

std::vector<ir::Kernel> Planned::kernels(const SplitRule& rule) const {
  std::vector<ir::Kernel> all;
  for (const RegionStep* step : regions()) {
    for (const SplitKernel& launch : split_as_far_as_possible(step->region, rule).kernels) {
      all.push_back(launch.kernel);
    }
  }
  return all;
}

Planned plan(const ir::Graph& graph, const std::vector<ir::Form>& forms) {
  std::vector<std::int64_t> sizes;
  for (const ir::SizeVariable& variable : graph.size_variables) {
    sizes.push_back(variable.example);
  }
  const passes::PassOptions options{.block_masks = contains(forms, ir::Form::online_softmax),
                                    .wide_block_masks = true,
                                    .side_products = contains(forms, ir::Form::side_products),
                                    .column_sums = contains(forms, ir::Form::column_sums)};
  Planned planned{passes::run_pipeline(passes::specialize(graph, sizes), options)};
  planned.schedule = verified_schedule(planned.graph, forms);
  return planned;
}

Planned plan(std::string_view text) {
  return plan(ir::from_text(text));
}

std::string disagreement(const ir::Graph& graph, const std::vector<Tensor>& inputs,
                         const std::vector<ir::Form>& forms) {
  const std::vector<std::pair<const char*, SplitRule>> rules{
      {"fused", {.forms = forms}},
      {"stored", {}},
      {"blocks of 4", {Epilogue::reductions, false, Operands::strided, forms, 4}},
      {"apart", {Epilogue::reductions, true, Operands::strided, {ir::Form::operand_program}}},
      {"pointwise, blocks of 3", {Epilogue::pointwise, false, Operands::strided, {}, 3}},
      {"K in 2 pieces", {.forms = forms, .k_pieces = 2}},
      {"bias", {Epilogue::bias, true, Operands::dense}},
      {"plain", {Epilogue::none, true, Operands::dense}},
      {"aligned", {Epilogue::reductions, true, Operands::k_major, {ir::Form::chain}}},
  };
  const interpreter::Results wanted = interpreter::interpret(graph, inputs);
  const char* split = "planning";
  try {
    const Planned planned = plan(graph, forms);
    const Schedule without_forms = verified_schedule(planned.graph, {});
    const bool has_forms = without_forms.steps.size() != planned.schedule.steps.size();
    for (const auto& [name, rule] : rules) {
      split = name;
      if (has_forms || std::string_view(name) != "stored") {
        run_and_compare(planned.schedule, rule, inputs, wanted);
      }
    }
    if (has_forms) {
      split = "regions without forms";
      run_and_compare(without_forms, {}, inputs, wanted);
    }
  } catch (const std::exception& error) {
    return fmt::format("{}: {}\n{}", split, error.what(), ir::to_text(graph));
  }
  return "";
}

std::string disagreement(const ir::Graph& graph) {
  return disagreement(graph, interpreter::random_inputs(graph, 1));
}

}  // namespace rabbet::fusion
