#include "ir/verify_program.h"

#include <utility>

#include "ir/scalar_operations.h"
#include "ir/size_text.h"
#include "support/fail.h"

namespace rabbet::ir {
namespace {

using Kind = ProgramRole::Kind;

class ProgramVerifier {
 public:
  ProgramVerifier(const Kernel& kernel, const Program& program, const ProgramRole& role)
      : kernel_(kernel),
        program_(program),
        role_(role),
        follows_max_(program.instructions.size()) {}

  void verify() && {
    check_space();
    for (number_ = 0; number_ < std::ssize(program_.instructions); ++number_) {
      check_operands();
      std::visit([this](const auto& op) { check(op); }, instruction().operation);
    }
    number_ = no_instruction;
    if (role_.yields ? !has_yielded_ : !has_stored_) {
      reject("the program {} nothing", role_.yields ? "yields" : "stores");
    }
    check_group_stores();
  }

 private:
  static constexpr int no_instruction = -1;

  template <class... Args>
  [[noreturn]] void reject(fmt::format_string<Args...> format, Args&&... args) const {
    internal_error("kernel {}: {}: {}{}", kernel_.name, role_.place,
                   number_ == no_instruction ? "" : fmt::format("%{}: ", number_),
                   fmt::format(format, std::forward<Args>(args)...));
  }

  const Instruction& instruction() const { return program_.instructions[number_]; }
  DType type_of(int operand) const { return compute_type(program_.instructions[operand].dtype); }
  bool follows_product() const { return role_.kind == Kind::epilogue || role_.kind == Kind::link; }
  bool may_store() const { return follows_product() || role_.kind == Kind::loop; }

  const Size& extent_of(int variable) const {
    if (variable == batch_variable) {
      return program_.batch;
    }
    return variable == row_variable ? program_.rows : program_.columns;
  }

  void check_space() const {
    if (program_.batch < 1 || program_.rows < 1 || program_.columns < 1) {
      reject("the space {} is empty",
             size_text(Shape{program_.batch, program_.rows, program_.columns}));
    }
    if (!program_.grouping) {
      return;
    }
    if (!may_store() || (role_.kind == Kind::link && program_.grouping->axis == Axis::row)) {
      reject("this kind of program cannot have these reduction groups");
    }
    if (program_.grouping->size < 1) {
      reject("its reduction groups are empty");
    }
  }

  void check_operands() {
    for (const int operand : instruction().operands) {
      if (operand < 0 || operand >= number_) {
        reject("it reads %{}, which is not an earlier instruction", operand);
      }
      const Instruction& source = program_.instructions[operand];
      if (source.as<scalar::Store>() || source.as<scalar::Require>()) {
        reject("it reads %{}, which has no result", operand);
      }
      if (const auto* total = source.as<scalar::Running>();
          total && total->kind != ReduceKind::max) {
        reject("it reads the running sum %{}, which only the next product's program may", operand);
      }
      follows_max_[number_] = follows_max_[number_] || follows_max_[operand];
    }
  }

  void expect_operand_count(std::size_t count) const {
    if (instruction().operands.size() != count) {
      reject("it has {} operands instead of {}", instruction().operands.size(), count);
    }
  }

  void expect_operand_type(std::size_t position, DType dtype) const {
    const int operand = instruction().operands[position];
    if (type_of(operand) != compute_type(dtype)) {
      reject("its operand %{} is {} instead of {}", operand, name_of(type_of(operand)),
             name_of(compute_type(dtype)));
    }
  }

  void expect_dtype(DType dtype) const {
    if (instruction().dtype != dtype) {
      reject("it is {} instead of {}", name_of(instruction().dtype), name_of(dtype));
    }
  }

  void expect_compute_type() const { expect_dtype(compute_type(instruction().dtype)); }

  void check_ranges(const Index& index) const {
    for (const auto& [factor, digit] : index.terms()) {
      if (digit.nested) {
        check_ranges(*digit.nested);
      } else if (digit.variable < 0) {
        reject("an index uses the unknown variable {}", digit.variable);
      } else if (digit.variable < first_data_variable && digit.range < extent_of(digit.variable)) {
        reject("the index {} is made for an extent of {}, but the space has {}", index_text(index),
               size_text(digit.range), size_text(extent_of(digit.variable)));
      }
    }
  }

  // The access's data variables must be the instruction's operands from `first_data_operand` on.
  const Access& checked_access(int number, bool is_store, std::size_t first_data_operand) const {
    if (number < 0 || number >= std::ssize(program_.accesses)) {
      reject("there is no access {}", number);
    }
    const Access& access = program_.accesses[number];
    if (access.is_store != is_store) {
      reject("access {} is a {}", number, access.is_store ? "store" : "load");
    }
    if (access.buffer < 0 || access.buffer >= std::ssize(kernel_.buffers)) {
      reject("there is no buffer b{}", access.buffer);
    }
    expect_dtype(kernel_.buffers[access.buffer].dtype);
    check_ranges(access.offset);

    std::vector<int> data = access.offset.variables();
    std::erase_if(data, [](int variable) { return variable < first_data_variable; });
    expect_operand_count(first_data_operand + data.size());
    for (std::size_t i = 0; i < data.size(); ++i) {
      if (instruction().operands[first_data_operand + i] != data[i] - first_data_variable) {
        reject("its offset {} does not use the operands that it lists", index_text(access.offset));
      }
      expect_operand_type(first_data_operand + i, DType::i64);
    }
    return access;
  }

  // `Index::bound` may be too high, so this tries the last point. It is the farthest one for every
  // offset that is linear in the coordinates.
  void check_reach(const Access& access) const {
    const std::int64_t last = access.offset.evaluate([&](int variable) {
      const bool is_data = variable >= first_data_variable;
      return (is_data ? *access.offset.range_of(variable) : extent_of(variable)).value() - 1;
    });
    const Size& elements = kernel_.buffers[access.buffer].elements;
    if (last >= elements) {
      reject("the offset {} reaches element {} of b{}, which has {}", index_text(access.offset),
             last, access.buffer, size_text(elements));
    }
  }

  void check(const scalar::Constant& constant) const {
    expect_operand_count(0);
    expect_compute_type();
    if (std::holds_alternative<double>(constant.value) && !is_float(instruction().dtype)) {
      reject("a constant of {} holds a float", name_of(instruction().dtype));
    }
  }

  void check(const scalar::Position& position) const {
    expect_operand_count(0);
    expect_dtype(DType::i64);
    check_ranges(position.index);
    if (!is_static(position.index)) {
      reject("the position {} depends on data", index_text(position.index));
    }
  }

  void check(const scalar::Load& load) const {
    const Access& access = checked_access(load.access, false, load.masked ? 1 : 0);
    if (!load.masked) {
      check_reach(access);
    } else if (may_store()) {
      reject("only an operand program or a block mask may have a masked load");
    } else {
      expect_operand_type(0, DType::boolean);
    }
  }

  void check(const scalar::Accumulator& accumulator) const {
    if (accumulator.member < 0 || accumulator.member >= role_.accumulators) {
      reject("it reads accumulator {}, but there are {}", accumulator.member, role_.accumulators);
    }
    expect_operand_count(0);
    expect_dtype(role_.accumulator_dtype);
  }

  void check(const scalar::Apply& apply) const {
    if (apply.op == MapOp::convert || apply.op == MapOp::checked_index) {
      reject("{} belongs in graphs, not in kernels", name_of(apply.op));
    }
    const ScalarOperation& row = describe(apply.op);
    expect_operand_count(row.arity);
    if (row.signature == Signature::conversion) {
      return;
    }
    const DType operands = type_of(instruction().operands.back());
    for (int position = 0; position < row.arity; ++position) {
      const bool is_condition = row.signature == Signature::selection && position == 0;
      expect_operand_type(position, is_condition ? DType::boolean : operands);
    }
    if (const auto wanted = unmet_requirement(apply.op, operands)) {
      reject("{} takes {}, but its operands are {}", row.name, *wanted, name_of(operands));
    }
    expect_dtype(result_dtype(apply.op, operands));
  }

  void check(const scalar::Reduce& reduce) const {
    if (!program_.grouping) {
      reject("it reduces, but the program has no reduction groups");
    }
    const bool is_index = gives_index(reduce.kind);
    expect_operand_count(is_index ? 2 : 1);
    expect_operand_type(is_index ? 1 : 0, is_index ? DType::i64 : instruction().dtype);
    expect_dtype(is_index ? DType::i64 : compute_type(instruction().dtype));
  }

  void check(const scalar::Scan& /*scan*/) const {
    if (role_.kind != Kind::loop || !program_.grouping) {
      reject("only a loop kernel with reduction groups may scan");
    }
    expect_operand_count(1);
    expect_compute_type();
    expect_operand_type(0, instruction().dtype);
  }

  void check(const scalar::Argsort& sort) {
    if (role_.kind != Kind::loop || program_.grouping != Grouping{Axis::column, program_.columns}) {
      reject("only a loop kernel whose reduction groups are whole rows may sort");
    }
    if (std::exchange(has_sorted_, true)) {
      reject("the program sorts already");
    }
    if (program_.columns > longest_sort(sort.key)) {
      reject("rows of {} are too long to sort", size_text(program_.columns));
    }
    expect_operand_count(1);
    expect_operand_type(0, sort.key);
    expect_dtype(DType::i64);
  }

  void check(const scalar::Partner& partner) const {
    if (!follows_product()) {
      reject("only a program that follows a product may read a partner");
    }
    if (partner.distance < 1 || !divides(2 * partner.distance, program_.columns)) {
      reject("a partner at distance {} does not fit {} columns", partner.distance,
             size_text(program_.columns));
    }
    if (partner.distance != partner_distance(program_)) {
      reject("partners are at distances {} and {}", partner_distance(program_), partner.distance);
    }
    expect_operand_count(1);
    expect_operand_type(0, instruction().dtype);
  }

  void check(const scalar::Require& require) const {
    if (require.fault == Fault::none) {
      reject("it names no fault");
    }
    expect_operand_count(1);
    expect_operand_type(0, DType::boolean);
  }

  void check(const scalar::Store& store) {
    if (!may_store() || (store.accumulate && role_.kind == Kind::link)) {
      reject("this kind of program cannot {}", may_store() ? "accumulate" : "store");
    }
    const Access& access = checked_access(store.access, true, 1);
    check_reach(access);
    expect_operand_type(0, instruction().dtype);
    if (kernel_.buffers[access.buffer].by_value) {
      reject("it stores to b{}, which is passed by value", access.buffer);
    }
    if (store.per_group && !program_.grouping) {
      reject("it stores once for each group, but the program has no reduction groups");
    }
    if (follows_max_[number_]) {
      reject("it stores a value that depends on the running maximum");
    }
    if (store.summed_rows > 0) {
      check_column_sums(store, access);
    }
    has_stored_ = true;
  }

  void check_column_sums(const scalar::Store& store, const Access& access) const {
    if (role_.kind != Kind::loop || program_.batch != 1 ||
        program_.grouping != Grouping{Axis::column, program_.columns} ||
        has<scalar::Scan>(program_) || has<scalar::Argsort>(program_)) {
      reject("only a loop kernel that just reduces whole rows may have column sums");
    }
    if (store.summed_rows != summed_rows(program_) || store.per_group || store.accumulate ||
        !is_static(access.offset) ||
        !is_fixed_over_runs(access.offset, row_variable, store.summed_rows)) {
      reject("it does not store once for each block of {} rows", summed_rows(program_));
    }
    expect_compute_type();
  }

  void check(const scalar::Yield& /*yield*/) {
    const bool is_last = number_ + 1 == std::ssize(program_.instructions);
    const bool precedes_yield = !is_last && role_.kind == Kind::link &&
                                program_.instructions[number_ + 1].as<scalar::Yield>() != nullptr;
    if (!role_.yields || !(is_last || precedes_yield)) {
      reject("only the last instruction of an operand, a link or a block mask may yield");
    }
    expect_operand_count(1);
    expect_dtype(*role_.yields);
    expect_operand_type(0, *role_.yields);
    has_yielded_ = true;
  }

  void check(const scalar::Running& running) {
    if (role_.kind != Kind::link || program_.grouping) {
      reject("only a link without reduction groups may keep a running total");
    }
    if (running.kind != ReduceKind::max && running.kind != ReduceKind::sum) {
      reject("a running total is a max or a sum, not {}", name_of(running.kind));
    }
    if (running.kind == ReduceKind::max) {
      if (std::exchange(has_running_max_, true)) {
        reject("the program has a running maximum already");
      }
      follows_max_[number_] = true;
    }
    expect_operand_count(1);
    expect_compute_type();
    expect_operand_type(0, instruction().dtype);
  }

  void check(const scalar::Carried& carried) const {
    const Program* link = role_.previous_link;
    if (link == nullptr || carried.instruction < 0 ||
        carried.instruction >= std::ssize(link->instructions) ||
        link->instructions[carried.instruction].as<scalar::Running>() == nullptr) {
      reject("no link before this product has a running total at %{}", carried.instruction);
    }
    expect_operand_count(0);
    expect_dtype(link->instructions[carried.instruction].dtype);
  }

  void check_group_stores() {
    const std::vector<bool> same = same_across_group(program_);
    for (number_ = 0; number_ < std::ssize(program_.instructions); ++number_) {
      const auto* store = instruction().as<scalar::Store>();
      if (store != nullptr && store->per_group && !same[number_]) {
        reject("it stores once for each group a value that differs within the group");
      }
    }
  }

  const Kernel& kernel_;
  const Program& program_;
  const ProgramRole& role_;
  int number_ = no_instruction;    // of the instruction being checked
  std::vector<bool> follows_max_;  // for each instruction: it depends on the running maximum
  bool has_stored_ = false;
  bool has_yielded_ = false;
  bool has_running_max_ = false;
  bool has_sorted_ = false;
};

}  // namespace

void verify_program(const Kernel& kernel, const Program& program, const ProgramRole& role) {
  ProgramVerifier(kernel, program, role).verify();
}

}  // namespace rabbet::ir
