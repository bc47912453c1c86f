#include "ir/gathered_rows.h"

#include <algorithm>
#include <cstdint>
#include <limits>
#include <utility>

#include "ir/program_copier.h"

namespace rabbet::ir {
namespace {

constexpr std::int64_t vector_length = 8;  // elements in 16 bytes

bool is_same_along_rows(const Program& program) {
  const auto varies = [&](const Instruction& instruction) {
    if (const auto* load = instruction.as<scalar::Load>()) {
      return load->masked || program.accesses[load->access].offset.depends_on(column_variable);
    }
    const auto* position = instruction.as<scalar::Position>();
    return position != nullptr && position->index.depends_on(column_variable);
  };
  return std::ranges::none_of(program.instructions, varies);
}

class RowFinder {
 public:
  RowFinder(const Kernel& kernel, const Program& operand)
      : kernel_(kernel),
        operand_(operand),
        dtype_(operand.instructions.back().dtype),
        places_{1, operand.rows, 1},
        copier_(operand, places_) {}

  std::optional<GatheredRows> find() && {
    const std::optional<int> place = place_of(operand_.instructions.back().operands.front());
    if (!place || !buffer_) {
      return std::nullopt;
    }
    copier_.copy_effects();
    const int narrow = append(places_, {scalar::Apply{MapOp::cast}, DType::i32, {*place}});
    append(places_, {scalar::Yield{}, DType::i32, {narrow}});
    if (!is_same_along_rows(places_)) {
      return std::nullopt;
    }
    return GatheredRows{*buffer_, std::move(places_)};
  }

 private:
  int number(const Size& value) { return append(places_, {scalar::Constant{value}, DType::i64}); }
  int apply(MapOp op, std::vector<int> operands) {
    return append(places_, {scalar::Apply{op}, DType::i64, std::move(operands)});
  }

  // The instruction that gives the place of the row which this one of the operand's is.
  std::optional<int> place_of(int element) {
    const Instruction& instruction = operand_.instructions[element];
    const std::vector<int>& operands = instruction.operands;
    if (number_of(instruction) == 0.0) {
      return number(-1);
    }
    if (applies(instruction, MapOp::cast) && instruction.dtype == dtype_) {
      return place_of(operands[0]);
    }
    if (applies(instruction, MapOp::select)) {
      const std::optional<int> chosen = place_of(operands[1]);
      const std::optional<int> other = place_of(operands[2]);
      if (!chosen || !other) {
        return std::nullopt;
      }
      return apply(MapOp::select, {copier_.copy(operands[0]), *chosen, *other});
    }
    const auto* load = instruction.as<scalar::Load>();
    if (load == nullptr || load->masked || instruction.dtype != dtype_) {
      return std::nullopt;
    }
    return start_of(operand_.accesses[load->access]);
  }

  std::optional<int> start_of(const Access& access) {
    const KernelBuffer& buffer = kernel_.buffers[access.buffer];
    Index start = access.offset.substitute(column_variable, {});
    const auto is_aligned = [](const Size& elements) { return divides(vector_length, elements); };
    if (buffer_.value_or(access.buffer) != access.buffer || buffer.alignment < 16 ||
        buffer.elements / vector_length > std::numeric_limits<std::int32_t>::max() ||
        access.offset.stride(column_variable) != Size(1) || !is_aligned(start.constant()) ||
        !std::ranges::all_of(start.terms(), is_aligned, &Term::factor)) {
      return std::nullopt;
    }
    buffer_ = access.buffer;
    std::vector<int> terms;
    for (const int variable : access.offset.variables()) {
      if (variable < first_data_variable) {
        continue;
      }
      const std::optional<Size> stride = start.stride(variable);
      if (!stride) {
        return std::nullopt;
      }
      const int index = copier_.copy(variable - first_data_variable);
      terms.push_back(apply(MapOp::mul, {index, number(*stride / vector_length)}));
      start = start.substitute(variable, {});
    }
    int sum = append(places_, {scalar::Position{start / vector_length}, DType::i64});
    for (const int term : terms) {
      sum = apply(MapOp::add, {sum, term});
    }
    return sum;
  }

  const Kernel& kernel_;
  const Program& operand_;
  DType dtype_;
  Program places_;
  ProgramCopier copier_;
  std::optional<int> buffer_;
};

}  // namespace

std::optional<GatheredRows> gathered_rows(const Kernel& kernel) {
  const Product& product = kernel.product.value();
  const auto* operand = product.left.as<Program>();
  if (operand == nullptr || operand->batch != 1 || byte_size(product.dtype) != 2 ||
      product.k.varies() || !divides(vector_length, product.k)) {
    return std::nullopt;
  }
  return RowFinder(kernel, *operand).find();
}

}  // namespace rabbet::ir
