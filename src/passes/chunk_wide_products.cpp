#include "passes/chunk_wide_products.h"

#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <vector>

#include "ir/layout.h"
#include "passes/chunks.h"
#include "support/contains.h"

namespace rabbet::passes {
namespace {

using ir::ValueId;

constexpr std::int64_t most_chunks = 8;
// Chunks are whole tiles of a GEMM.
constexpr std::int64_t chunk_unit = 128;

// A value whose chunks lie side by side along an axis, or are added up if it has none.
struct Result {
  ValueId value;
  std::optional<int> axis;
};

// Everything that reads a product's elements, after pointwise work and views.
struct Uses {
  std::vector<ValueId> row_reductions;
  std::vector<Result> others;
};

bool is_plain_product(const ir::Graph& graph, const ir::Node& node) {
  return node.as<ir::Contract>() != nullptr && node.operands.size() == 2 &&
         graph.shape(node.results[0])[0] == 1 && byte_size(graph.dtype(node.operands[0])) > 1;
}

class UseFinder {
 public:
  explicit UseFinder(const ir::Graph& graph) : graph_(graph), users_(ir::users_of_values(graph)) {
    kept_.insert(graph.outputs.begin(), graph.outputs.end());
    for (const ir::Update& update : graph.updates) {
      kept_.insert(update.value);
    }
  }

  // Nothing if some use needs all of the product at once.
  std::optional<Uses> find(ValueId product) const {
    std::map<ValueId, int> wide{{product, 2}};  // with the axis that the columns are on
    std::map<ir::NodeId, ValueId> readers;      // with the wide value that each reads
    for (const auto& [value, axis] : wide) {    // a user comes after its operand
      if (kept_.contains(value)) {
        return std::nullopt;
      }
      for (const ir::NodeId user : users_[value]) {
        const ValueId result =
            graph_.node(user).results.empty() ? -1 : graph_.node(user).results[0];
        const std::optional<int> next = axis_after(graph_, graph_.node(user), axis);
        if (next ? wide.emplace(result, *next).first->second != *next
                 : !readers.emplace(user, value).second) {
          return std::nullopt;
        }
      }
    }
    Uses uses;
    for (const auto& [reader, value] : readers) {
      if (!add_use(graph_.node(reader), value, wide.at(value), uses)) {
        return std::nullopt;
      }
    }
    return uses;
  }

 private:
  bool add_use(const ir::Node& node, ValueId operand, int axis, Uses& uses) const {
    const auto* reduce = node.as<ir::Reduce>();
    if (reduce != nullptr && reduce->block == 0) {
      if (!contains(reduce->axes, axis)) {
        uses.others.push_back({node.results[0], axis});
        return true;
      }
      uses.row_reductions.push_back(node.results[0]);
      return reduce->axes == std::vector{static_cast<int>(graph_.shape(operand).size()) - 1};
    }
    if (!is_plain_product(graph_, node)) {
      return false;
    }
    const bool is_k = axis == (operand == node.operands[0] ? 2 : 1);
    uses.others.push_back(is_k ? Result{node.results[0]} : as_stored({node.results[0], axis}));
    return true;
  }

  // Goes on through casts and views, so that each chunk is written straight to its place.
  Result as_stored(Result result) const {
    while (users_[result.value].size() == 1 && !kept_.contains(result.value)) {
      const ir::Node& user = graph_.node(users_[result.value].front());
      const std::optional<int> axis = axis_after(graph_, user, *result.axis);
      if (!axis || user.operands.size() != 1) {
        break;
      }
      result = {user.results[0], axis};
    }
    return result;
  }

  const ir::Graph& graph_;
  std::vector<std::vector<ir::NodeId>> users_;
  std::set<ValueId> kept_;
};

std::vector<Chunk> chunks_of(const Size& extent) {
  const Size step = ceil_div(extent, most_chunks * chunk_unit) * chunk_unit;
  std::vector<Chunk> chunks;
  for (Size start = 0; start < extent; start = start + step) {
    chunks.push_back({start, min(step, extent - start)});
  }
  return chunks;
}

void reduce_by_rows(Editor& editor, ValueId product, const std::vector<ValueId>& reductions) {
  std::vector<std::vector<Chunk>> chunks;
  for (const ValueId reduction : reductions) {
    chunks.push_back(chunks_of(element_count(editor.graph().shape(reduction))));
  }
  std::vector<std::vector<ValueId>> pieces(reductions.size());
  for (std::size_t number = 0; number < most_chunks; ++number) {
    for (std::size_t i = 0; i < reductions.size(); ++i) {
      if (number < chunks[i].size()) {
        editor.take_origin_of(reductions[i]);
        pieces[i].push_back(rows_of(editor, reductions[i], product, chunks[i][number]));
        editor.compute_before(reductions.front(), pieces[i].back());
      }
    }
  }
  for (std::size_t i = 0; i < reductions.size(); ++i) {
    const ValueId joined = editor.add(ir::Concat{0}, pieces[i]);
    editor.replace(reductions[i], editor.reshape(joined, editor.graph().shape(reductions[i])));
  }
}

// Reading the total so far as memory keeps the addition in the epilogue of the new term's product.
// That of an earlier product would have to wait for all the later ones.
ValueId add_term(Editor& editor, ValueId total, ValueId term) {
  const ir::Type type = editor.graph().type(total);
  const Strides strides = ir::contiguous_layout(type.shape).strides;
  const ValueId stored = editor.add_verbatim(ir::Store{strides}, {total})[0];
  const ValueId loaded =
      editor.add_verbatim(ir::View{ir::AsStrided{type.shape, strides, 0}}, {stored})[0];
  return editor.map(MapOp::add, type.dtype, {loaded, term});
}

void use_by_columns(Editor& editor, ValueId product, const std::vector<Result>& results) {
  std::vector<std::vector<ValueId>> pieces(results.size());
  const ValueId first = std::ranges::min(results, {}, &Result::value).value;
  for (const Chunk& chunk : chunks_of(editor.graph().shape(product)[2])) {
    ColumnSlicer slicer(editor, product, chunk);
    for (std::size_t i = 0; i < results.size(); ++i) {
      const auto& [value, axis] = results[i];
      const ValueId piece = axis ? slicer.slice(value, *axis) : slicer.term(value);
      const bool is_later_term = !axis && !pieces[i].empty();
      pieces[i].push_back(is_later_term ? add_term(editor, pieces[i].back(), piece) : piece);
      editor.compute_before(first, pieces[i].back());
    }
  }
  for (std::size_t i = 0; i < results.size(); ++i) {
    const auto& [value, axis] = results[i];
    editor.take_origin_of(value);
    editor.replace(
        value, axis ? editor.add(ir::Concat{*axis}, pieces[i])
                    : editor.map(MapOp::convert, editor.graph().dtype(value), {pieces[i].back()}));
  }
}

}  // namespace

ir::Graph chunk_wide_products(ir::Graph graph, std::int64_t least_columns) {
  const UseFinder finder(graph);
  std::vector<std::pair<ValueId, Uses>> products;
  std::set<ValueId> replaced;
  const auto is_new = [&](ValueId value) { return replaced.insert(value).second; };
  for (ValueId value = 0; value < graph.value_count(); ++value) {
    if (!is_plain_product(graph, graph.producer(value)) || graph.shape(value)[2].varies() ||
        graph.shape(value)[2] < least_columns || replaced.contains(value)) {
      continue;
    }
    // What reads two wide products is chunked for the first.
    std::optional<Uses> uses = finder.find(value);
    if (uses && std::ranges::all_of(uses->row_reductions, is_new) &&
        std::ranges::all_of(uses->others, is_new, &Result::value)) {
      products.emplace_back(value, std::move(*uses));
    }
  }
  if (products.empty()) {
    return graph;
  }
  Editor editor(graph);
  for (const auto& [product, uses] : products) {
    reduce_by_rows(editor, product, uses.row_reductions);
    if (!uses.others.empty()) {
      use_by_columns(editor, product, uses.others);
    }
  }
  editor.finish();
  return graph;
}

}  // namespace rabbet::passes
