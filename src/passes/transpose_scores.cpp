#include "passes/transpose_scores.h"

#include <map>
#include <utility>
#include <vector>

#include "passes/editor.h"
#include "passes/recomputed_weights.h"

namespace rabbet::passes {
namespace {

using ir::ValueId;

constexpr std::int64_t widest_pair = 128;

ValueId transposed(Editor& editor, ValueId matrices) {
  return editor.permute(matrices, {0, 2, 1});
}

// A copy of the work that leads to some weights, on transposed products.
class WeightsCopy {
 public:
  WeightsCopy(Editor& editor, const RecomputedWeights& found) : editor_(editor), found_(found) {}

  // Whatever else is as large as the scores, such as a mask, is copied too: a value that two
  // kernels share might be stored.
  ValueId of(ValueId value, const Size& elements) {
    const ir::Node node = editor_.graph().producer(value);
    const bool is_scores = found_.gives_scores(value);
    const bool is_pointwise = node.as<ir::Map>() != nullptr || node.as<ir::Gather>() != nullptr ||
                              node.as_view<ir::Reshape>() != nullptr ||
                              node.as_view<ir::Permute>() != nullptr;
    if (!is_scores && (!is_pointwise || element_count(editor_.graph().shape(value)) != elements)) {
      return value;
    }
    if (const auto known = copies_.find(value); known != copies_.end()) {
      return known->second;
    }
    std::vector<ValueId> operands;
    if (is_scores) {
      operands = {transposed(editor_, node.operands[1]), transposed(editor_, node.operands[0])};
    } else {
      for (const ValueId operand : node.operands) {
        operands.push_back(of(operand, elements));
      }
    }
    editor_.take_origin_of(value);
    const ValueId copy = editor_.add_verbatim(node.operation, operands).front();
    return copies_[value] = is_scores ? transposed(editor_, copy) : copy;
  }

 private:
  Editor& editor_;
  const RecomputedWeights& found_;
  std::map<ValueId, ValueId> copies_;
};

// Makes the weights the left operand of the reader's product.
void rewrite(Editor& editor, const WeightsReader& reader, WeightsCopy* copy) {
  const ir::Node product = editor.graph().node(reader.product);
  ValueId weights = product.operands[reader.is_right ? 1 : 0];
  ValueId other = product.operands[reader.is_right ? 0 : 1];
  if (copy != nullptr) {
    weights = copy->of(weights, element_count(editor.graph().shape(weights)));
  }
  editor.take_origin_of(product.results.front());
  if (reader.is_right) {
    weights = transposed(editor, weights);
    other = transposed(editor, other);
  }
  const ValueId result = editor.add_verbatim(product.operation, {weights, other}).front();
  editor.replace(product.results.front(), reader.is_right ? transposed(editor, result) : result);
}

}  // namespace

ir::Graph transpose_scores(ir::Graph graph) {
  const RecomputedWeights found(graph);
  if (found.readers().empty()) {
    return graph;
  }
  Editor editor(graph);
  // The copies that have one reader so far, by their exponential and that reader's width.
  std::map<std::pair<ValueId, Size>, WeightsCopy> unpaired;
  for (const WeightsReader& reader : found.readers()) {
    if (!reader.sums_rows) {
      if (reader.is_right) {
        rewrite(editor, reader, nullptr);
      }
      continue;
    }
    const auto [copy, is_new] =
        unpaired.try_emplace({reader.exponential, reader.width}, editor, found);
    rewrite(editor, reader, &copy->second);
    if (!is_new || reader.width > widest_pair) {
      unpaired.erase(copy);
    }
  }
  editor.finish();
  return graph;
}

}  // namespace rabbet::passes
