#include "emit/print_program.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "emit/runs.h"
#include "emit/sweeps.h"
#include "support/fail.h"
#include "support/overloaded.h"

namespace rabbet::emit {
namespace {

using namespace ir::scalar;

constexpr std::int64_t longest_told_step = 8;

std::string_view name_of(Run run) {
  constexpr std::array names{"uniform", "contiguous", "aligned", "scattered"};
  return names[static_cast<std::size_t>(run)];
}

std::string_view name_of(ir::Fault fault) {
  constexpr std::array names{"none", "index_out_of_range", "division_by_zero"};
  return names[static_cast<std::size_t>(fault)];
}

std::string variable_name(int variable) {
  constexpr std::array names{"batch", "row", "column"};
  return variable < ir::first_data_variable
             ? names[variable]
             : fmt::format("v{}", variable - ir::first_data_variable);
}

// The indices that an offset reads from tensors, as the tail of an argument list: ", v3, v7".
std::string data_variables(const ir::Index& offset, std::string_view type) {
  std::string text;
  for (const int variable : offset.variables()) {
    if (variable >= ir::first_data_variable) {
      text += fmt::format(", {}{}", type, variable_name(variable));
    }
  }
  return text;
}

const ir::Link* link_of(const ir::Kernel& kernel, const ir::Program& program) {
  const auto link = std::ranges::find_if(
      kernel.links, [&](const ir::Link& one) { return &one.part.program == &program; });
  return link != kernel.links.end() ? &*link : nullptr;
}

class ProgramPrinter {
 public:
  ProgramPrinter(const ir::Kernel& kernel, const ir::Program& program, int width,
                 const EmitOptions& options, ArgumentWords& arguments)
      : kernel_(kernel),
        program_(program),
        width_(width),
        one_plus_(options.one_plus),
        tells_steps_(options.tells_steps),
        flushes_(options.operands_flush && ir::has<Yield>(program)),
        is_argument_(options.is_argument),
        arguments_(arguments),
        runs_(analyse_runs(kernel, program, width)),
        sweep_plan_(plan_sweeps(program, runs_.in_lanes, options.carry)) {
    if (!options.tells_alignment) {
      std::ranges::replace(runs_.accesses, Run::aligned, Run::contiguous);
    }
    for (const int access : options.aligned_accesses) {
      runs_.accesses[access] = Run::aligned;
    }
  }

  std::string print(std::string_view name) {
    line("struct {} {{", name);
    print_constants();
    print_indices();
    print_state();
    for (std::size_t number = 0; number < sweep_plan_.sweeps.size(); ++number) {
      print_totals(number);
      print_run(number);
      print_finish(number);
    }
    line("}};");
    return std::move(text_);
  }

 private:
  template <class... Args>
  void line(fmt::format_string<Args...> format, Args&&... args) {
    text_ += fmt::format(format, std::forward<Args>(args)...);
    text_ += '\n';
  }

  const ir::Instruction& at(int i) const { return program_.instructions[i]; }

  bool is_argument(const Size& size) const {
    return is_argument_ ? is_argument_({size, false}) : size.varies();
  }

  std::string size_text(const Size& size) {
    return is_argument(size) ? fmt::format("Index(arguments.word[{}])", arguments_.add_size(size))
                             : std::to_string(size.value());
  }

  std::string type_of(int i) const {
    const std::string_view element = name_of(compute_type(at(i).dtype));
    return runs_.in_lanes[i] ? fmt::format("op::Lanes<{}, width>", element) : std::string(element);
  }

  std::string as_lanes(int i) const {
    return runs_.in_lanes[i] ? fmt::format("v{}", i) : fmt::format("op::lanes<width>(v{})", i);
  }

  void print_constants() {
    const auto& grouping = program_.grouping;
    std::string_view axis = "none";
    if (grouping) {
      axis = grouping->axis == ir::Axis::row ? "row" : "column";
    }
    line("  static constexpr int width = {};", width_);
    line("  static constexpr int sweeps = {};", sweep_plan_.sweeps.size());
    line("  static constexpr Axis axis = Axis::{};", axis);
    line("  static constexpr int partner_distance = {};", ir::partner_distance(program_));
    if (const std::int64_t rows = ir::summed_rows(program_); rows > 0) {
      line("  static constexpr int summed_rows = {};", rows);
    }
    line("  using Index = KernelIndex;");
    if (const ir::Instruction& last = program_.instructions.back(); last.as<Yield>() != nullptr) {
      line("  using Yielded = {};", name_of(last.dtype));
    }
    if (const ir::Link* link = link_of(kernel_, program_)) {
      line("  using Accumulator = {};", name_of(compute_type(link->product.dtype)));
    }
    const std::array<std::pair<const char*, Size>, 4> extents{{
        {"batches", program_.batch},
        {"rows", program_.rows},
        {"columns", program_.columns},
        {"group_size", grouping ? grouping->size : Size(1)},
    }};
    for (const auto& [name, size] : extents) {
      line("  RABBET_FUNCTION static Index {}(const Arguments& arguments) {{ return {}; }}", name,
           size_text(size));
    }
  }

  void print_offset(const ir::Index& offset) {
    line(
        "    RABBET_FUNCTION static Index offset(const Arguments& arguments, Index batch, "
        "Index row, Index column{}) {{",
        data_variables(offset, "Index "));
    line("      return {};",
         to_string(offset, variable_name, [this](const Size& size) { return size_text(size); }));
    line("    }}");
    line("  }};");
  }

  void print_step(const ir::Index& offset, Run run) {
    if (!tells_steps_ || run != Run::scattered || !ir::is_static(offset)) {
      return;
    }
    const std::optional<Size> step = ir::step_between_wraps(offset, ir::column_variable, width_);
    if (step && !step->varies() && *step > 0 && *step <= longest_told_step) {
      line("    static constexpr int step = {};", step->value());
    }
  }

  void print_indices() {
    std::string list;
    const auto print_access = [&](int i, int id, std::string_view use) {
      const ir::Access& access = program_.accesses[id];
      line("\n  struct Access{0} : Access<{0}, {1}, {2}, Run::{3}, Use::{4}> {{", id,
           name_of(kernel_.buffers[access.buffer].dtype), 1 + access.buffer,
           name_of(runs_.accesses[id]), use);
      line("    static constexpr int sweep = {};", first_sweep(sweep_plan_, i));
      print_step(access.offset, runs_.accesses[id]);
      if (tells_steps_ && ir::is_static(access.offset) &&
          !access.offset.depends_on(ir::column_variable)) {
        line("    static constexpr bool is_fixed_in_row = true;");
      }
      print_offset(access.offset);
      list += fmt::format("{}Access{}", list.empty() ? "" : ", ", id);
    };
    for (int i = 0; i < static_cast<int>(program_.instructions.size()); ++i) {
      if (const auto* load = at(i).as<Load>(); load != nullptr && !goes_by_value(*load)) {
        print_access(i, load->access, load->masked ? "masked_load" : "load");
      } else if (const auto* store = at(i).as<Store>()) {
        const std::string_view plain = store->per_group         ? "store_per_group"
                                       : store->summed_rows > 0 ? "store_column_sums"
                                                                : "store";
        const std::string accumulating =
            fmt::format("accumulate, Reduction::{}", name_of(store->kind));
        print_access(i, store->access, store->accumulate ? accumulating : plain);
      } else if (const auto* position = at(i).as<Position>()) {
        line("\n  struct Position{} {{", i);
        const Run run = runs_.in_lanes[i] ? position_run(position->index, width_) : Run::uniform;
        line("    static constexpr Run run = Run::{};", name_of(run));
        print_step(position->index, run);
        print_offset(position->index);
      }
    }
    line("  using Accesses = List<{}>;", list);
  }

  bool goes_by_value(const Load& load) const {
    return kernel_.buffers[program_.accesses[load.access].buffer].by_value;
  }

  void print_state() {
    line("\n  struct Carry {{");
    for (std::size_t field = 0; field < sweep_plan_.field_owners.size(); ++field) {
      line("    {} c{};", type_of(sweep_plan_.field_owners[field]), field);
    }
    line("  }};\n  struct Shared {{");
    for (const Sweep& sweep : sweep_plan_.sweeps) {
      for (const int i : sweep.published) {
        line("    {} v{};", type_of(i), i);
      }
      print_ordering_state(sweep);
    }
    line("  }};");
  }

  // Each sweep that computes a scan starts it afresh, and so has a running total of its own.
  void print_ordering_state(const Sweep& sweep) {
    for (const auto& [i, source] : sweep.run) {
      if (const auto* scan = at(i).as<Scan>(); scan && source == Line::Source::computed) {
        line("    mutable op::RunningTotal<Scan::{}, {}, width, axis> s{}_{};", name_of(scan->kind),
             name_of(at(i).dtype), i, &sweep - sweep_plan_.sweeps.data());
      }
    }
    for (const int i : sweep.sorts) {
      const Argsort& sort = *at(i).as<Argsort>();
      line("    mutable op::Sorter<{}, {}> s{};", name_of(sort.key), sort.descending, i);
    }
  }

  void print_totals(std::size_t number) {
    const std::vector<int>& totals = sweep_plan_.sweeps[number].totals;
    line("\n  struct Totals{} {{", number);
    for (const int i : totals) {
      line("    op::Total<Reduction::{}, {}, width, axis> v{};", name_of(at(i).as<Reduce>()->kind),
           name_of(compute_type(at(at(i).operands[0]).dtype)), i);
    }
    line("    static constexpr int count = {};", totals.size());
    line("    template <class F, class... Others>");
    line("    RABBET_FUNCTION void each(F f, Others&... others) {{");
    for (const int i : totals) {
      line("      f(v{0}, others.v{0}...);", i);
    }
    line("    }}\n  }};");
    line("  static Totals{0} totals(Sweep<{0}>);", number);
  }

  void print_run(std::size_t number) {
    const Sweep& sweep = sweep_plan_.sweeps[number];
    line("\n  template <class Site>");
    line(
        "  RABBET_FUNCTION static void run(Sweep<{0}>, Site& site, Carry& carry, "
        "const Carry& partner, const Shared& shared, Totals{0}& totals) {{",
        number);
    print_lines(sweep.run, number);
    for (const int i : sweep.carried) {
      line("    carry.c{} = v{};", sweep_plan_.carry_field[i], i);
    }
    for (const int i : sweep.totals) {
      const std::vector<int>& operands = at(i).operands;
      line("    op::accumulate(site, totals.v{}, {}{});", i, as_lanes(operands[0]),
           operands.size() > 1 ? ", " + as_lanes(operands[1]) : "");
    }
    for (const int i : sweep.sorts) {
      line("    op::enter(site, shared.s{}, {});", i, as_lanes(at(i).operands[0]));
    }
    for (const int i : sweep.stores) {
      line("    {};", expression(i));
    }
    line("  }}");
  }

  void print_finish(std::size_t number) {
    const Sweep& sweep = sweep_plan_.sweeps[number];
    line("\n  template <class Site>");
    line(
        "  RABBET_FUNCTION static void finish(Sweep<{0}>, Site& site, const Totals{0}& totals, "
        "Shared& shared) {{",
        number);
    for (const int i : sweep.sorts) {
      line("    op::sort(site, shared.s{});", i);
    }
    print_lines(sweep.finish, number);
    for (const int i : sweep.published) {
      line("    shared.v{0} = v{0};", i);
    }
    line("  }}");
  }

  void print_lines(const std::vector<Line>& lines, std::size_t sweep) {
    for (const auto& [i, source] : lines) {
      if (source == Line::Source::carry) {
        line("    auto v{} = carry.c{};", i, sweep_plan_.carry_field[i]);
      } else if (source == Line::Source::shared) {
        line("    auto v{0} = shared.v{0};", i);
      } else if (at(i).as<Scan>() != nullptr) {
        line("    auto v{0} = op::scan(site, shared.s{0}_{1}, {2});", i, sweep,
             as_lanes(at(i).operands[0]));
      } else if (at(i).as<Store>() != nullptr || at(i).as<Require>() != nullptr) {
        line("    {};", expression(i));
      } else {
        const std::optional<std::string> shorter = one_plus_text(i, lines);
        line("    auto v{} = {};", i, shorter ? *shorter : expression(i));
      }
    }
  }

  std::optional<std::string> one_plus_text(int i, const std::vector<Line>& lines) const {
    const auto is_op = [this](int value, MapOp op) {
      return at(value).as<Apply>() != nullptr && at(value).as<Apply>()->op == op;
    };
    if (!one_plus_ || !is_op(i, MapOp::add) || compute_type(at(i).dtype) != DType::f32) {
      return std::nullopt;
    }
    for (const int side : {0, 1}) {
      const int curve = at(i).operands[side];
      const auto* constant = at(at(i).operands[1 - side]).as<Constant>();
      const bool has_operand = std::any_of(lines.begin(), lines.end(), [curve](const Line& line) {
        return line.instruction == curve && line.source == Line::Source::computed;
      });
      if (has_operand && (is_op(curve, MapOp::erf) || is_op(curve, MapOp::tanh)) &&
          constant != nullptr && constant->value == ir::Scalar(1.0)) {
        return fmt::format("op::one_plus_{}(v{})", name_of(at(curve).as<Apply>()->op),
                           at(curve).operands[0]);
      }
    }
    return std::nullopt;
  }

  std::string constant_text(const ir::Scalar& value, DType dtype) {
    const std::string_view type = name_of(compute_type(dtype));
    if (const auto* number = std::get_if<double>(&value)) {
      if (std::isnan(*number)) {
        return fmt::format("op::nan<{}>()", type);
      }
      if (std::isinf(*number)) {
        return fmt::format("{}op::infinity<{}>()", *number < 0 ? "-" : "", type);
      }
      const std::int64_t bits = dtype == DType::f64
                                    ? std::bit_cast<std::int64_t>(*number)
                                    : std::bit_cast<std::uint32_t>(static_cast<float>(*number));
      if (is_argument_ && is_argument_({bits, true})) {
        return fmt::format("op::argument<{}>(site.arguments.word[{}])", type,
                           arguments_.add_size(bits));
      }
      return fmt::format("{}({:#})", type, *number);
    }
    const Size& size = std::get<Size>(value);
    if (is_argument(size)) {
      return fmt::format("{}(site.arguments.word[{}])", type, arguments_.add_size(size));
    }
    // The most negative integer has no literal.
    return size == INT64_MIN ? fmt::format("{}({} - 1)", type, INT64_MIN + 1)
                             : fmt::format("{}({})", type, size.value());
  }

  std::string apply_text(int i, MapOp op) const {
    std::string operands;
    for (const int operand : sweep_plan_.operands[i]) {
      operands += fmt::format("{}v{}", operands.empty() ? "" : ", ", operand);
    }
    if (op == MapOp::cast) {
      return fmt::format("op::cast<{}>({})", name_of(at(i).dtype), operands);
    }
    if (op == MapOp::exp2 && flushes_ && at(i).dtype == DType::f32) {
      return fmt::format("op::flushing_exp2({})", operands);
    }
    const bool is_multiply_add = op == MapOp::add && sweep_plan_.operands[i].size() == 3;
    return fmt::format("op::{}({})", is_multiply_add ? "fma" : name_of(op), operands);
  }

  std::string load_text(int i, const Load& load) const {
    const ir::Access& access = program_.accesses[load.access];
    const DType dtype = kernel_.buffers[access.buffer].dtype;
    if (goes_by_value(load)) {
      const std::string value = fmt::format("op::argument<{}>(site.arguments.word[{}])",
                                            name_of(dtype), 1 + access.buffer);
      return load.masked ? fmt::format("op::select(v{}, {}, {}(0))", at(i).operands[0], value,
                                       name_of(compute_type(dtype)))
                         : value;
    }
    const std::string indices = data_variables(access.offset, "");
    return load.masked ? fmt::format("op::masked_load<Access{}>(site, v{}{})", load.access,
                                     at(i).operands[0], indices)
                       : fmt::format("op::load<Access{}>(site{})", load.access, indices);
  }

  std::string store_text(const Store& store, int value) const {
    const bool is_scalar = runs_.accesses[store.access] == Run::uniform;
    return fmt::format("op::store<Access{}>(site, {}{})", store.access,
                       is_scalar ? fmt::format("v{}", value) : as_lanes(value),
                       data_variables(program_.accesses[store.access].offset, ""));
  }

  std::string expression(int i) {
    const std::vector<int>& operands = at(i).operands;
    return std::visit(
        Overloaded{
            [&](const Constant& constant) { return constant_text(constant.value, at(i).dtype); },
            [&](const Position&) {
              return fmt::format("op::position<Position{}{}>(site)", i,
                                 at(i).dtype == DType::i32 ? ", i32" : "");
            },
            [&](const Load& load) { return load_text(i, load); },
            [&](const Accumulator& accumulator) {
              return fmt::format("op::accumulator<{}>(site)", accumulator.member);
            },
            [&](const Carried& carried) {
              return fmt::format("op::carried<{}>(site)", carried.instruction);
            },
            [&](const Apply& apply) { return apply_text(i, apply.op); },
            [&](const Reduce&) { return fmt::format("op::result(totals.v{})", i); },
            [&](const Argsort&) { return fmt::format("op::sorted_column(site, shared.s{})", i); },
            [&](const Partner&) {
              const int field = sweep_plan_.carry_field[operands[0]];
              return runs_.in_lanes[i]
                         ? fmt::format("op::partner<partner_distance>(partner.c{})", field)
                         : fmt::format("partner.c{}", field);
            },
            [&](const Require& require) {
              return fmt::format("op::require<Fault::{}>(site, v{})", name_of(require.fault),
                                 operands[0]);
            },
            [&](const Store& store) { return store_text(store, operands[0]); },
            [&](const Yield&) {
              return fmt::format("op::yield<Yielded>(site, {})", as_lanes(operands[0]));
            },
            [](const auto&) -> std::string { fail("an online softmax cannot be emitted"); },
        },
        at(i).operation);
  }

  const ir::Kernel& kernel_;
  const ir::Program& program_;
  int width_;
  bool one_plus_, tells_steps_, flushes_;
  std::function<bool(const Number&)> is_argument_;
  ArgumentWords& arguments_;
  Runs runs_;
  SweepPlan sweep_plan_;
  std::string text_;
};

}  // namespace

std::string print_program(std::string_view name, const ir::Kernel& kernel,
                          const ir::Program& program, int width, const EmitOptions& options,
                          ArgumentWords& arguments) {
  return ProgramPrinter(kernel, program, width, options, arguments).print(name);
}

}  // namespace rabbet::emit
