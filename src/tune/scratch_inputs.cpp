#include "tune/scratch_inputs.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <random>

#include "interpreter/tensor.h"
#include "ir/layout.h"
#include "ir/scalar_operations.h"
#include "ir/segments.h"
#include "ir/view_chain.h"

namespace rabbet::tune {
namespace {

// The data repeat after this many elements. It is prime, so that no two tiles hold the same.
constexpr std::int64_t period = 32749;
constexpr std::int64_t periods_in_an_upload = 32;
// Integers that index nothing run from 1, so that they can divide, to this.
constexpr std::int64_t largest_plain_integer = 7;

std::int64_t constant_extent(const ir::Graph& graph, ir::ValueId value) {
  const ir::Constant* constant = ir::constant_of(graph, value);
  return constant != nullptr ? std::get<Size>(constant->value).value() : 1;
}

// The extent of the axis of `node`'s base that takes the index with this number.
std::int64_t indexed_extent(const ir::Graph& graph, const ir::Node& node,
                            const std::vector<int>& follows, int index) {
  auto axis = std::ranges::find(follows, ir::indexed_axis);
  for (; index > 0; --index) {
    axis = std::find(axis + 1, follows.end(), ir::indexed_axis);
  }
  return graph.shape(node.operands.front())[axis - follows.begin()].value();
}

// What a node asks of its operand, given what is asked of its result.
InputRange demand(const ir::Graph& graph, const ir::Node& node, int operand, InputRange range) {
  if (ir::is_segmented(node) && operand + 1 == std::ssize(node.operands)) {
    return {.segmented_extent = ir::segmented_extent(graph, node).value()};
  }
  if (node.as<ir::Contract>()) {
    if (operand > std::ssize(node.results)) {
      return {};  // scales near 1 keep the result near 1
    }
    const auto k = static_cast<double>(graph.shape(node.operands.front()).back().value());
    return {.amplitude = std::sqrt(3 / std::sqrt(k))};
  }
  if (const auto* gather = node.as<ir::Gather>(); gather != nullptr && operand > 0) {
    return {.index_limit = indexed_extent(graph, node, gather->follows, operand - 1)};
  }
  if (const auto* scatter = node.as<ir::Scatter>(); scatter != nullptr && operand > 1) {
    return {.index_limit = indexed_extent(graph, node, scatter->follows, operand - 2),
            .distinct = !scatter->accumulate};
  }
  if (const auto* map = node.as<ir::Map>()) {
    if (map->op == MapOp::checked_index) {
      range.index_limit = std::min(range.index_limit, constant_extent(graph, node.operands[1]));
    }
    // Anything but these makes a positive number by itself, or cannot be helped.
    const bool is_square = map->op == MapOp::mul && node.operands[0] == node.operands[1];
    const bool keeps_sign = map->op == MapOp::convert || map->op == MapOp::cast ||
                            map->op == MapOp::add || map->op == MapOp::mul || map->op == MapOp::div;
    range.positive =
        ir::describe(map->op).traits.wants_positive || (range.positive && keeps_sign && !is_square);
  }
  return range;
}

// Each run of `limit` values is a permutation of [0, limit).
void draw_distinct(std::span<std::int64_t> values, std::int64_t limit, std::mt19937_64& random) {
  std::uniform_int_distribution<std::int64_t> any(0, limit - 1);
  std::int64_t value = 0;
  std::int64_t step = 0;
  for (std::int64_t element = 0; element < std::ssize(values); ++element) {
    if (element % limit == 0) {
      value = any(random);
      do {
        step = any(random);
      } while (std::gcd(step, limit) != 1);
    }
    value = (value + step) % limit;
    values[element] = value;
  }
}

// The ends of segments to which each of `extent` elements has been sent at random.
void draw_ends(std::span<std::int64_t> ends, std::int64_t extent, std::mt19937_64& random) {
  std::int64_t end = 0;
  for (std::size_t i = 0; i < ends.size(); ++i) {
    const double share = 1.0 / static_cast<double>(ends.size() - i);
    end += std::binomial_distribution<std::int64_t>(extent - end, share)(random);
    ends[i] = end;
  }
}

// Values to repeat over an input: one period at most, unless they are to be distinct.
std::vector<std::byte> pattern(DType dtype, const InputRange& range, std::int64_t elements,
                               std::uint64_t seed) {
  std::mt19937_64 random(seed);
  const bool distinct = range.distinct && !is_float(dtype) && dtype != DType::boolean;
  auto tensor =
      interpreter::Tensor::zeros(dtype, {distinct ? elements : std::min(elements, period)});

  const double amplitude = std::isfinite(range.amplitude) ? range.amplitude : 1;
  std::uniform_real_distribution<double> real(range.positive ? amplitude / 4 : -amplitude,
                                              amplitude);
  std::ranges::generate(tensor.floats, [&] { return real(random); });

  std::uniform_int_distribution<std::int64_t> integer(1, largest_plain_integer);
  if (dtype == DType::boolean) {
    integer = decltype(integer)(0, 1);
  } else if (range.index_limit != InputRange::no_limit) {
    const std::int64_t largest = ir::integer_range(dtype).second;
    integer = decltype(integer)(0, std::clamp<std::int64_t>(range.index_limit - 1, 0, largest));
  }
  if (range.segmented_extent > 0) {
    draw_ends(tensor.integers, range.segmented_extent, random);
  } else if (distinct) {
    draw_distinct(tensor.integers, integer.max() + 1, random);
  } else {
    std::ranges::generate(tensor.integers, [&] { return integer(random); });
  }

  std::vector<std::byte> bytes(tensor.count() * byte_size(dtype));
  interpreter::write_tensor(tensor, bytes.data(), std::array<std::int64_t, 1>{1});
  return bytes;
}

std::int64_t elements_of(const ir::Input& input) {
  return ir::span({input.tensor.type.shape, input.tensor.strides, 0}).value();
}

void upload_repeated(const Scratch& scratch, std::byte* memory, std::int64_t bytes,
                     const std::vector<std::byte>& values) {
  std::vector<std::byte> block;
  for (int copy = 0; copy < periods_in_an_upload && std::ssize(block) < bytes; ++copy) {
    block.insert(block.end(), values.begin(), values.end());
  }
  for (std::int64_t done = 0; done < bytes; done += std::ssize(block)) {
    scratch.upload(memory + done,
                   std::span(block).first(std::min(std::ssize(block), bytes - done)));
  }
}

}  // namespace

std::vector<InputRange> input_ranges(const ir::Graph& graph) {
  std::vector<InputRange> ranges(graph.value_count());
  for (auto node = graph.nodes().rbegin(); node != graph.nodes().rend(); ++node) {
    for (int operand = 0; operand < std::ssize(node->operands); ++operand) {
      const InputRange asked = demand(graph, *node, operand, ranges[node->results.front()]);
      InputRange& range = ranges[node->operands[operand]];
      range.amplitude = std::min(range.amplitude, asked.amplitude);
      range.positive = range.positive || asked.positive;
      range.index_limit = std::min(range.index_limit, asked.index_limit);
      range.distinct = range.distinct || asked.distinct;
      range.segmented_extent = std::max(range.segmented_extent, asked.segmented_extent);
    }
  }
  std::vector<InputRange> of_inputs;
  for (const ir::ValueId input : graph.inputs()) {
    InputRange& range = of_inputs.emplace_back(ranges[input]);
    // A product of positive operands would be far from 0.
    range.positive = range.positive && !std::isfinite(range.amplitude);
  }
  return of_inputs;
}

ScratchInputs::ScratchInputs(const ir::Graph& graph, std::span<void* const> updated,
                             Scratch& scratch)
    : graph_(graph),
      scratch_(scratch),
      ranges_(input_ranges(graph)),
      on_host_(ranges_.size()),
      addresses_(ranges_.size()) {
  for (std::size_t update = 0; update < updated.size(); ++update) {
    addresses_[position_of(graph.updates[update].input)] = updated[update];
  }
  for (std::size_t position = 0; position < ranges_.size(); ++position) {
    if (addresses_[position] != nullptr) {
      continue;
    }
    if (const ir::Input& input = input_at(position); !input.tensor.on_host) {
      const int item = byte_size(input.tensor.type.dtype);
      const int shift = input.alignment < 16 ? std::max(input.alignment, item) : 0;
      addresses_[position] = scratch.allocate(elements_of(input) * item + shift) + shift;
    }
    refresh(position);
  }
}

void ScratchInputs::write(ir::ValueId input, void* memory) const {
  const std::size_t position = position_of(input);
  upload_repeated(scratch_, static_cast<std::byte*>(memory),
                  elements_of(input_at(position)) * byte_size(graph_.dtype(input)),
                  values_at(position));
}

bool ScratchInputs::shrink_indices() {
  bool shrank = false;
  for (std::size_t position = 0; position < ranges_.size(); ++position) {
    std::int64_t& limit = ranges_[position].index_limit;
    if (limit != InputRange::no_limit && limit > 1 &&
        !is_float(input_at(position).tensor.type.dtype)) {
      limit = (limit + 3) / 4;
      refresh(position);
      shrank = true;
    }
  }
  return shrank;
}

std::size_t ScratchInputs::position_of(ir::ValueId input) const {
  return std::ranges::find(graph_.inputs(), input) - graph_.inputs().begin();
}

const ir::Input& ScratchInputs::input_at(std::size_t position) const {
  return *graph_.producer(graph_.inputs()[position]).as<ir::Input>();
}

std::vector<std::byte> ScratchInputs::values_at(std::size_t position) const {
  const ir::Input& input = input_at(position);
  return pattern(input.tensor.type.dtype, ranges_[position], elements_of(input), position);
}

void ScratchInputs::refresh(std::size_t position) {
  if (input_at(position).tensor.on_host) {
    on_host_[position] = values_at(position);
    addresses_[position] = on_host_[position].data();
  } else {
    write(graph_.inputs()[position], addresses_[position]);
  }
}

}  // namespace rabbet::tune
