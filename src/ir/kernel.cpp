#include "ir/kernel.h"

#include <algorithm>
#include <array>

#include "support/contains.h"
#include "support/overloaded.h"
#include "support/size_trace.h"

namespace rabbet::ir {
namespace {

// Serves both a kernel that is const and one that is not.
template <class ProgramType, class KernelType>
std::vector<ProgramType*> collect_programs(KernelType& kernel) {
  std::vector<ProgramType*> programs;
  const auto add_operand = [&](auto& operand) {
    if (auto* program = std::get_if<Program>(&operand.source)) {
      programs.push_back(program);
    }
  };
  const auto add_mask = [&](auto& mask) {
    if (mask) {
      programs.push_back(&mask->program);
    }
  };
  const auto add_product = [&](auto& product) {
    add_operand(product.left);
    add_mask(product.visited_k);
  };
  const auto add_operands = [&](auto& part) {
    std::ranges::for_each(part.rights, add_operand);
    for (auto& side : part.side_products) {
      add_operand(side.left);
      add_operand(side.right);
    }
  };
  for (auto& part : kernel.parts) {
    programs.push_back(&part.program);
  }
  for (auto& link : kernel.links) {
    add_product(link.product);
    add_operands(link.part);
    programs.push_back(&link.part.program);
  }
  if (kernel.product) {
    add_product(*kernel.product);
  }
  for (auto& part : kernel.parts) {
    add_operands(part);
    add_mask(part.visited_tiles);
    if (part.operand_loop) {
      programs.push_back(&part.operand_loop->program);
    }
  }
  if (kernel.product && kernel.product->left_scales) {
    programs.push_back(&*kernel.product->left_scales);
  }
  for (auto& part : kernel.parts) {
    for (auto& scales : part.right_scales) {
      programs.push_back(&scales);
    }
  }
  return programs;
}

}  // namespace

bool applies(const Instruction& instruction, MapOp op) {
  const auto* apply = instruction.as<scalar::Apply>();
  return apply != nullptr && apply->op == op;
}

std::optional<double> number_of(const Instruction& instruction) {
  const auto* constant = instruction.as<scalar::Constant>();
  const double* number = constant != nullptr ? std::get_if<double>(&constant->value) : nullptr;
  return number != nullptr ? std::optional(*number) : std::nullopt;
}

std::vector<Form> forms_of(const Kernel& kernel) {
  std::vector<Form> forms;
  const auto note = [&](Form form, bool is_present) {
    if (is_present && !contains(forms, form)) {
      forms.push_back(form);
    }
  };
  for (const Link& link : kernel.links) {
    const Program& program = link.part.program;
    note(Form::chain, true);
    note(Form::reducing_link, program.grouping || has<scalar::Partner>(program));
    note(Form::online_softmax, has<scalar::Running>(program));
    note(Form::block_mask, link.product.visited_k.has_value());
    note(Form::side_products, !link.part.side_products.empty());
  }
  for (const Operand* operand : operands_of(kernel)) {
    note(operand->windows ? Form::windows : Form::operand_program,
         operand->as<Program>() != nullptr);
  }
  note(Form::block_mask, kernel.product && kernel.product->visited_k);
  for (const Part& part : kernel.parts) {
    note(Form::block_mask, part.visited_tiles.has_value());
    note(Form::side_products, !part.side_products.empty());
    note(Form::scan, has<scalar::Scan>(part.program));
    note(Form::sort, has<scalar::Argsort>(part.program));
    note(Form::operand_loop, part.operand_loop.has_value());
    note(Form::column_sums, summed_rows(part.program) > 0);
  }
  note(Form::segments, kernel.product && kernel.product->segments);
  note(Form::loop_parts, !kernel.product && kernel.parts.size() > 1);
  return forms;
}

std::string_view name_of(Form form) {
  constexpr std::array names{"an operand that is computed inside the product",
                             "a chain of products",
                             "a reduction between the products of a chain",
                             "an online softmax",
                             "tiles that are chosen on the device",
                             "a scan",
                             "a sort",
                             "several loops in one launch",
                             "products of different left operands in one program",
                             "an operand that is computed inside the product to save traffic",
                             "a product in segments",
                             "column sums beside a reduction of rows",
                             "a sum of a product's operand",
                             "a product of an image's windows",
                             "a chain of narrow products"};
  return names[static_cast<std::size_t>(form)];
}

std::vector<const Program*> programs_of(const Kernel& kernel) {
  return collect_programs<const Program>(kernel);
}

std::vector<Program*> programs_of(Kernel& kernel) {
  return collect_programs<Program>(kernel);
}

std::vector<const Operand*> operands_of(const Kernel& kernel) {
  std::vector<const Operand*> operands;
  const auto add_rights = [&](const Part& part) {
    for (const Operand& right : part.rights) {
      operands.push_back(&right);
    }
    for (const SideProduct& side : part.side_products) {
      operands.insert(operands.end(), {&side.left, &side.right});
    }
  };
  for (const Link& link : kernel.links) {
    operands.push_back(&link.product.left);
    add_rights(link.part);
  }
  if (kernel.product) {
    operands.push_back(&kernel.product->left);
  }
  std::ranges::for_each(kernel.parts, add_rights);
  return operands;
}

DType right_dtype(const Kernel& kernel) {
  const Operand& right = kernel.parts.front().rights.front();
  const auto* program = right.as<Program>();
  return program != nullptr ? program->instructions.back().dtype
                            : kernel.buffers[right.matrix().buffer].dtype;
}

std::vector<Matrix> right_matrices(const Part& part) {
  std::vector<Matrix> matrices;
  matrices.reserve(part.rights.size());
  for (const Operand& right : part.rights) {
    matrices.push_back(right.matrix());
  }
  return matrices;
}

Size left_batches(const Product& product, const Size& batch) {
  return product.segments ? Size(1) : batch;
}

Size right_batches(const Product& product, const Size& batch) {
  if (!product.segments) {
    return batch;
  }
  return product.segments->along == Segmented::rows ? product.segments->count : Size(1);
}

std::int64_t partner_distance(const Program& program) {
  for (const Instruction& instruction : program.instructions) {
    if (const auto* partner = instruction.as<scalar::Partner>()) {
      return partner->distance;
    }
  }
  return 0;
}

std::int64_t summed_rows(const Program& program) {
  for (const Instruction& instruction : program.instructions) {
    if (const auto* store = instruction.as<scalar::Store>(); store && store->summed_rows > 0) {
      return store->summed_rows;
    }
  }
  return 0;
}

std::vector<bool> same_across_group(const Program& program) {
  std::vector<bool> same(program.instructions.size());
  if (!program.grouping) {
    return same;
  }
  const int variable = program.grouping->axis == Axis::row ? row_variable : column_variable;
  const auto is_fixed = [&](const Index& index) {
    return is_fixed_over_runs(index, variable, program.grouping->size);
  };
  for (std::size_t i = 0; i < same.size(); ++i) {
    const Instruction& instruction = program.instructions[i];
    const bool own_part_fixed =
        std::visit(Overloaded{
                       [&](const scalar::Position& position) { return is_fixed(position.index); },
                       [&](const scalar::Load& load) {
                         return is_fixed(program.accesses[load.access].offset);
                       },
                       [](const scalar::Accumulator&) { return false; },
                       [](const scalar::Partner&) { return false; },
                       [](const scalar::Scan&) { return false; },
                       [](const scalar::Argsort&) { return false; },
                       [](const scalar::Store& store) { return store.per_group; },
                       [](const auto&) { return true; },
                   },
                   instruction.operation);
    same[i] =
        instruction.as<scalar::Reduce>() != nullptr ||
        (own_part_fixed && std::all_of(instruction.operands.begin(), instruction.operands.end(),
                                       [&](int operand) { return same[operand]; }));
  }
  return same;
}

bool may_store_over_loads(const Program& program) {
  std::vector<bool> follows_reduction;
  for (const Instruction& instruction : program.instructions) {
    const bool reduces = instruction.as<scalar::Reduce>() != nullptr;
    const bool follows = std::ranges::any_of(
        instruction.operands, [&](int operand) -> bool { return follows_reduction[operand]; });
    const auto* store = instruction.as<scalar::Store>();
    if ((reduces && follows) || (store != nullptr && program.grouping && !store->per_group)) {
      return false;
    }
    follows_reduction.push_back(reduces || follows);
  }
  return !has<scalar::Partner>(program) && !has<scalar::Scan>(program) &&
         !has<scalar::Argsort>(program);
}

std::int64_t least_traffic(const Kernel& kernel) {
  // A kernel may touch only a little of a large buffer, as a gather from a table does.
  std::vector<double> touched(kernel.buffers.size());
  for (const Program* program : programs_of(kernel)) {
    const auto points = static_cast<double>(SizeTrace::peek(program->batch * program->rows)) *
                        static_cast<double>(SizeTrace::peek(program->columns));
    for (const Access& access : program->accesses) {
      touched[access.buffer] += points;
    }
  }
  for (const Operand* operand : operands_of(kernel)) {
    if (const auto* matrix = operand->as<Matrix>()) {
      touched[matrix->buffer] =
          static_cast<double>(SizeTrace::peek(kernel.buffers[matrix->buffer].elements));
    }
  }
  double bytes = 0;
  for (std::size_t i = 0; i < touched.size(); ++i) {
    const KernelBuffer& buffer = kernel.buffers[i];
    bytes += std::min(touched[i], static_cast<double>(SizeTrace::peek(buffer.elements))) *
             byte_size(buffer.dtype);
  }
  return static_cast<std::int64_t>(bytes);
}

std::optional<Matrix> as_matrix(const Access& access) {
  const Index& offset = access.offset;
  const auto batch = offset.stride(batch_variable);
  const auto row = offset.stride(row_variable);
  const auto column = offset.stride(column_variable);
  if (!batch || !row || !column || !is_static(offset)) {
    return std::nullopt;
  }
  return Matrix{access.buffer, offset.constant(), *batch, *row, *column};
}

}  // namespace rabbet::ir
