#include "passes/block_column_sums.h"

#include <algorithm>
#include <map>
#include <optional>
#include <vector>

#include "ir/kernel.h"
#include "passes/editor.h"
#include "support/contains.h"

namespace rabbet::passes {
namespace {

using ir::ValueId;

constexpr std::int64_t shortest_row = 32;
// A GEMM's epilogue takes this many rows at a time.
constexpr std::int64_t epilogue_block = 64;
// A loop kernel takes each block in one CTA, and two of those on each SM fill a large GPU.
constexpr std::int64_t most_loop_blocks = 256;
constexpr std::int64_t shortest_loop_block = 16;
constexpr std::int64_t varying_loop_block = 32;
// A residual stream leads back through every layer, so the search for shared elements has an end.
constexpr std::size_t most_sources = 48;

struct Matrix {
  Size rows, columns;
};

// A reduction's operand as a matrix that is reduced along `axis` alone, if its rows have a length
// that column sums suit.
std::optional<Matrix> reduced_matrix(const ir::Graph& graph, const ir::Node& node, ir::Axis axis) {
  const auto* reduce = node.as<ir::Reduce>();
  if (reduce == nullptr || reduce->block != 0) {
    return std::nullopt;
  }
  const Shape& shape = graph.shape(node.operands[0]);
  const int cut = axis == ir::Axis::row ? reduce->axes.back() + 1 : reduce->axes.front();
  Matrix matrix{1, 1};
  for (int i = 0; i < std::ssize(shape); ++i) {
    const bool is_reduced = (i < cut) == (axis == ir::Axis::row);
    if (is_reduced && !contains(reduce->axes, i) && shape[i] != 1) {
      return std::nullopt;
    }
    Size& extent = i < cut ? matrix.rows : matrix.columns;
    extent = extent * shape[i];
  }
  const bool suits = !matrix.columns.varies() && matrix.columns >= shortest_row;
  return suits ? std::optional(matrix) : std::nullopt;
}

// The value and the nearest of those that it is computed from element by element, in the same
// order.
std::vector<ValueId> sources_of(const ir::Graph& graph, ValueId value) {
  std::vector<ValueId> found{value};
  for (std::size_t next = 0; next < found.size() && found.size() < most_sources; ++next) {
    const ir::Node& node = graph.producer(found[next]);
    if (node.as<ir::Map>() == nullptr && node.as<ir::Store>() == nullptr &&
        node.as_view<ir::Reshape>() == nullptr) {
      continue;
    }
    for (const ValueId operand : node.operands) {
      if (graph.producer(operand).as_view<ir::Expand>() == nullptr && !contains(found, operand)) {
        found.push_back(operand);
      }
    }
  }
  return found;
}

// For each value, whether it or pointwise work on it is broadcast.
std::vector<bool> broadcast_values(const ir::Graph& graph) {
  std::vector<bool> found(graph.value_count());
  for (ValueId value = graph.value_count(); value-- > 0;) {
    const ir::Node& node = graph.producer(value);
    const bool passes_on = node.as<ir::Map>() != nullptr || node.as<ir::View>() != nullptr;
    if (node.as_view<ir::Expand>() != nullptr || (passes_on && found[value])) {
      for (const ValueId operand : node.operands) {
        found[operand] = true;
      }
    }
  }
  return found;
}

class BlockChooser {
 public:
  BlockChooser(const ir::Graph& graph, bool in_epilogues)
      : graph_(graph), in_epilogues_(in_epilogues) {
    for (const ir::Node& node : graph.nodes()) {
      const std::optional<Matrix> matrix = reduced_matrix(graph, node, ir::Axis::column);
      if (matrix && matrix->columns <= ir::longest_summed_row) {
        for (const ValueId source : sources_of(graph, node.operands[0])) {
          reduced_rows_[source] = matrix->columns.value();
        }
      }
    }
  }

  // The rows in each block of a sum over this matrix, or 0 if no kernel would give partial sums.
  std::int64_t block_for(ValueId summed, const Matrix& matrix) const {
    const std::vector<ValueId> sources = sources_of(graph_, summed);
    const auto is_reduced = [&](ValueId value) {
      const auto length = reduced_rows_.find(value);
      return length != reduced_rows_.end() && matrix.columns == length->second;
    };
    const auto is_product = [&](ValueId value) {
      const ir::Node& node = graph_.producer(value);
      return node.as<ir::Contract>() != nullptr && byte_size(graph_.dtype(node.operands[0])) <= 2 &&
             graph_.shape(value) == Shape{1, matrix.rows, matrix.columns};
    };
    if (std::ranges::any_of(sources, is_reduced)) {
      return loop_block(matrix.rows);
    }
    return in_epilogues_ && std::ranges::any_of(sources, is_product) ? epilogue_block : 0;
  }

 private:
  // A multiple of 4, so that the teams of a CTA have as many rows each.
  static std::int64_t loop_block(const Size& rows) {
    return rows.varies()
               ? varying_loop_block
               : std::max(shortest_loop_block, 4 * ceil_div(rows, 4 * most_loop_blocks).value());
  }

  const ir::Graph& graph_;
  bool in_epilogues_;
  std::map<ValueId, std::int64_t> reduced_rows_;  // their length, for each value that has them
};

ValueId sum_in_blocks(Editor& editor, ValueId sum, const Matrix& matrix, std::int64_t block) {
  const ir::Type type = editor.graph().type(sum);
  const ValueId operand = editor.graph().producer(sum).operands[0];
  const ValueId wide = editor.map(MapOp::convert, compute_type(type.dtype), {operand});
  const ValueId rows = editor.reshape(wide, {matrix.rows, matrix.columns});
  const ValueId partial = editor.add_verbatim(ir::Reduce{ReduceKind::sum, {0}, block}, {rows})[0];
  const ValueId total = editor.add_verbatim(ir::Reduce{ReduceKind::sum, {0}}, {partial})[0];
  return editor.map(MapOp::convert, type.dtype, {editor.reshape(total, type.shape)});
}

}  // namespace

ir::Graph block_column_sums(ir::Graph graph, bool in_epilogues) {
  const std::vector<bool> is_broadcast = broadcast_values(graph);
  std::optional<BlockChooser> chooser;
  Editor editor(graph);
  const int count = graph.value_count();
  for (ValueId value = 0; value < count; ++value) {
    const ir::Node& node = graph.producer(value);
    const auto* reduce = node.as<ir::Reduce>();
    if (reduce == nullptr || reduce->kind != ReduceKind::sum || is_broadcast[value] ||
        !is_float(graph.dtype(value))) {
      continue;
    }
    const std::optional<Matrix> matrix = reduced_matrix(graph, node, ir::Axis::row);
    if (!matrix) {
      continue;
    }
    if (!chooser) {
      chooser.emplace(graph, in_epilogues);
    }
    if (const std::int64_t block = chooser->block_for(node.operands[0], *matrix);
        block > 0 && matrix->rows > block) {
      editor.take_origin_of(value);
      editor.replace(value, sum_in_blocks(editor, value, *matrix, block));
    }
  }
  if (graph.value_count() > count) {
    editor.finish();
  }
  return graph;
}

}  // namespace rabbet::passes
