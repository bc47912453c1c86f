#include <algorithm>
#include <bit>
#include <unordered_set>

#include "ir/always_equal.h"
#include "ir/inference.h"
#include "ir/products.h"
#include "ir/scalar_operations.h"
#include "ir/text.h"
#include "ir/text/lexer.h"
#include "ir/windows.h"
#include "support/fail.h"

namespace rabbet::ir {
namespace {

using Operator = SizeFormula::Operator;

// Whether a name is one that the printer might make up: the prefix, then digits.
bool is_numbered(std::string_view name, char prefix) {
  return name.starts_with(prefix) && name.size() > 1 &&
         name.find_first_not_of("0123456789", 1) == std::string_view::npos;
}

// For each value, the user's own name if it is an input's, reads back as one token and clashes with
// no other name. The rest are empty.
std::vector<std::string_view> input_names(const Graph& graph) {
  std::unordered_set<std::string_view> taken;
  std::vector<std::string_view> names(graph.value_count());
  for (const ValueId input : graph.inputs()) {
    const std::string& name = graph.producer(input).as<Input>()->name;
    if (is_name(name) && !is_numbered(name, 'v') && taken.insert(name).second) {
      names[input] = name;
    }
  }
  return names;
}

int precedence(const Size& size) {
  const SizeFormula* formula = size.formula();
  switch (formula != nullptr ? formula->op : Operator::variable) {
    case Operator::add:
    case Operator::subtract:
      return 1;
    case Operator::multiply:
    case Operator::divide:
    case Operator::modulo:
      return 2;
    default:
      return 3;
  }
}

bool is_deeper_than(const Size& size, int depth) {
  const SizeFormula* formula = size.formula();
  return formula != nullptr && formula->op != Operator::variable &&
         (depth == 0 || is_deeper_than(formula->left, depth - 1) ||
          is_deeper_than(formula->right, depth - 1));
}

class Printer {
 public:
  Printer(const Graph& graph, TextMode mode) : graph_(graph), mode_(mode) {}

  std::string run() && {
    if (mode_ == TextMode::full) {
      choose_names();
      write("rabbet ", text_version, "\n");
    }
    declarations();
    for (const Node& node : graph_.nodes()) {
      statement(node);
    }
    for (const Update& update : graph_.updates) {
      write("update ", Named{update.input}, " = ", Named{update.value}, "\n");
    }
    if (!graph_.outputs.empty()) {
      write("output ");
      values(graph_.outputs);
      write("\n");
    }
    return std::move(text_);
  }

 private:
  struct Named {
    ValueId value;
  };

  template <class... Parts>
  void write(const Parts&... parts) {
    (put(parts), ...);
  }

  template <class Item>
  void put(const std::vector<Item>& items) {
    put("[");
    for (std::size_t i = 0; i < items.size(); ++i) {
      write(i > 0 ? ", " : "", items[i]);
    }
    put("]");
  }

  void put(std::string_view text) { text_ += text; }
  void put(int number) { text_ += std::to_string(number); }
  void put(DType dtype) { put(name_of(dtype)); }

  void put(Named named) {
    if (named.value < std::ssize(value_names_) && !value_names_[named.value].empty()) {
      put(value_names_[named.value]);
    } else {
      write("v", named.value);
    }
  }

  void put(const HostTensor& tensor) {
    write(tensor.type.dtype, tensor.type.shape);
    strides_unless_contiguous(tensor.type.shape, tensor.strides);
    put(tensor.on_host ? " on_host" : "");
  }

  bool reads_back() const { return mode_ == TextMode::full || mode_ == TextMode::key; }

  void put(const Size& size) {
    if (size.formula() != nullptr && reads_back()) {
      formula(size);
      return;
    }
    put(size.varies() ? "~" : "");
    if (size.varies() && mode_ == TextMode::sizeless) {
      return;
    }
    if (size.varies() && mode_ == TextMode::tuning_key && size > 0) {
      put(std::to_string(std::bit_ceil(static_cast<std::uint64_t>(size.value()))));
    } else {
      put(std::to_string(size.value()));
    }
  }

  void formula(const Size& size) {
    static constexpr std::string_view symbols[] = {"", " + ", " - ", " * ", " / ", " % "};
    const SizeFormula& formula = *size.formula();
    if (formula.op == Operator::variable) {
      variable(formula.variable);
    } else if (formula.op == Operator::min || formula.op == Operator::max) {
      write(formula.op == Operator::min ? "min(" : "max(", formula.left, ", ", formula.right, ")");
    } else {
      bracketed(formula.left, precedence(formula.left) < precedence(size));
      put(symbols[static_cast<int>(formula.op)]);
      bracketed(formula.right, precedence(formula.right) <= precedence(size));
    }
  }

  void bracketed(const Size& size, bool needed) {
    write(needed ? "(" : "", size, needed ? ")" : "");
  }

  void variable(int index) {
    if (index < std::ssize(size_names_) && !size_names_[index].empty()) {
      put(size_names_[index]);
    } else {
      write("s", index);
    }
  }

  void choose_names() {
    value_names_ = input_names(graph_);
    std::unordered_set<std::string_view> taken{"min", "max"};
    for (const SizeVariable& variable : graph_.size_variables) {
      const std::string& name = variable.name;
      const bool usable = is_name(name) && !is_numbered(name, 's') && taken.insert(name).second;
      size_names_.push_back(usable ? std::string_view(name) : "");
    }
  }

  void declarations() {
    for (int i = 0; i < std::ssize(graph_.size_variables) && reads_back(); ++i) {
      put("size ");
      variable(i);
      write(" = ", Size(graph_.size_variables[i].example), "\n");
    }
    for (int i = 0; i < std::ssize(graph_.origins) && mode_ == TextMode::full; ++i) {
      const Origin& origin = graph_.origins[i];
      write("origin ", i, " ", ir::quoted(origin.op), " ", ir::quoted(origin.source), "\n");
    }
  }

  void values(const std::vector<ValueId>& ids) {
    for (std::size_t i = 0; i < ids.size(); ++i) {
      write(i > 0 ? ", " : "", Named{ids[i]});
    }
  }

  void statement(const Node& node) {
    values(node.results);
    write(node.results.empty() ? "" : " = ", name_of(node.operation));
    if (node.as<Call>() == nullptr && !node.operands.empty()) {
      put(" ");
      values(node.operands);
    }
    std::visit([&](const auto& operation) { attributes(operation, node); }, node.operation);
    if (mode_ == TextMode::full) {
      annotations(node);
    }
    put("\n");
  }

  void annotations(const Node& node) {
    const bool says_its_type =
        node.as<Input>() != nullptr || node.as<Constant>() != nullptr || node.as<Call>() != nullptr;
    for (std::size_t i = 0; i < node.results.size() && !says_its_type; ++i) {
      Type type = graph_.type(node.results[i]);
      // An inferred formula can be far longer than the text that it is inferred from.
      for (Size& extent : type.shape) {
        extent = is_deeper_than(extent, 2) ? Size::varying(extent.value()) : extent;
      }
      write(i == 0 ? " : " : ", ", type.dtype, type.shape);
    }
    if (node.origin >= 0 && node.origin < std::ssize(graph_.origins)) {
      write(" @", node.origin);
    }
  }

  void strides_unless_contiguous(const Shape& shape, const Strides& strides) {
    if (!always_equal(strides, contiguous_strides(shape))) {
      write(" strides=", strides);
    }
  }

  void attributes(const Input& input, const Node& node) {
    write(" ", input.tensor);
    if (input.alignment != Input().alignment) {
      write(" alignment=", input.alignment);
    }
    const ValueId value = node.results.front();
    if (mode_ == TextMode::full && value_names_[value].empty() && !input.name.empty() &&
        input.name != fmt::format("v{}", value)) {
      write(" name=", ir::quoted(input.name));
    }
  }

  void attributes(const Constant& constant, const Node& /*node*/) {
    write(" ", constant.dtype, " ");
    if (const double* number = std::get_if<double>(&constant.value)) {
      put(fmt::format("{}", *number));
    } else {
      put(std::get<Size>(constant.value));
    }
  }

  void attributes(const Iota& iota, const Node& /*node*/) { write(" ", iota.extent); }

  void attributes(const Map& map, const Node& /*node*/) {
    if (changes_dtype(map.op)) {
      write(" ", map.dtype);
    }
  }

  void attributes(const View& view, const Node& /*node*/) {
    std::visit([&](const auto& how) { attributes(how); }, view.how);
  }

  void attributes(const Reshape& reshape) { write(" ", reshape.shape); }
  void attributes(const Permute& permute) { write(" ", permute.axes); }
  void attributes(const Expand& expand) { write(" ", expand.shape); }

  void attributes(const Slice& slice) {
    write(" axis=", slice.axis, " start=", slice.start, " extent=", slice.extent);
    if (!always_equal(slice.step, Size(1))) {
      write(" step=", slice.step);
    }
  }

  void attributes(const AsStrided& view) {
    write(" ", view.shape, " strides=", view.strides, " offset=", view.offset);
  }

  void attributes(const Store& store, const Node& node) {
    strides_unless_contiguous(graph_.shape(node.results.front()), store.strides);
  }

  void attributes(const Concat& concat, const Node& /*node*/) { write(" axis=", concat.axis); }

  void attributes(const Reduce& reduce, const Node& /*node*/) {
    write(" axes=", reduce.axes);
    if (reduce.block > 0) {
      write(" block=", Size(reduce.block));
    }
  }

  void attributes(const Scan& scan, const Node& /*node*/) {
    write(" axis=", scan.axis);
    if (scan.block > 0) {
      write(" block=", Size(scan.block));
    }
  }

  void attributes(const Argsort& sort, const Node& /*node*/) {
    write(" axis=", sort.axis, sort.descending ? " descending" : "");
  }

  void attributes(const Contract& contract, const Node& node) {
    const DType usual = default_product_type(graph_.dtype(node.operands.front()));
    if (std::ranges::count(contract.dtypes, usual) != std::ssize(contract.dtypes)) {
      write(" dtypes=", contract.dtypes);
    }
    write(contract.fast_accumulation ? " fast_accumulation" : "", contract.scaled ? " scaled" : "");
    if (contract.segmented != Segmented::none) {
      write(contract.segmented == Segmented::rows ? " segments=rows" : " segments=k");
    }
  }

  void attributes(const Gather& gather, const Node& /*node*/) {
    write(" follows=", gather.follows);
  }

  void attributes(const Windows& windows, const Node& /*node*/) { write(" ", to_string(windows)); }

  void attributes(const Scatter& scatter, const Node& /*node*/) {
    write(" follows=", scatter.follows, scatter.accumulate ? " accumulate" : "");
    if (scatter.kind != ReduceKind::sum) {
      write(" kind=", name_of(scatter.kind));
    }
  }

  void attributes(const Call& call, const Node& node) {
    write(" ", ir::quoted(call.name), "(");
    for (std::size_t i = 0; i < node.operands.size(); ++i) {
      write(i > 0 ? ", " : "", Named{node.operands[i]});
      strides_unless_contiguous(graph_.shape(node.operands[i]), call.operand_strides[i]);
    }
    write(") results=", call.results, " id=", call.id, call.ordered ? " ordered" : "",
          call.aliases ? " aliases" : "", call.control_flow ? " control_flow" : "");
    if (mode_ == TextMode::full && !call.reason.empty()) {
      write(" reason=", ir::quoted(call.reason));
    }
  }

  const Graph& graph_;
  TextMode mode_;
  std::vector<std::string_view> value_names_, size_names_;  // empty where a number serves
  std::string text_;
};

}  // namespace

std::string to_text(const Graph& graph, TextMode mode) {
  return Printer(graph, mode).run();
}

std::vector<std::string> value_names(const Graph& graph) {
  std::vector<std::string> names;
  for (const std::string_view name : input_names(graph)) {
    names.push_back(name.empty() ? fmt::format("v{}", names.size()) : std::string(name));
  }
  return names;
}

}  // namespace rabbet::ir
