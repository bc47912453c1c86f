#include "random/attention.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "ir/block_masks.h"
#include "random/input_data.h"

namespace rabbet::random {
namespace {

using ir::ValueId;

constexpr double minus_infinity = -std::numeric_limits<double>::infinity();
constexpr double lowest = -65504;              // in fp16
constexpr std::int64_t most_scores = 150'000;  // keeps the interpreter quick

class AttentionWriter {
 public:
  explicit AttentionWriter(Draft& draft) : d(draft), b(draft.b) {
    samples_ = d.between(1, 2);
    key_heads_ = d.between(1, 2);
    group_ = d.one_of({1, 1, 2, 3});
    const std::int64_t keys = d.one_in(4) ? d.extent() : several_blocks();
    const std::int64_t most_queries = most_scores / (samples_ * key_heads_ * group_ * keys);
    const std::int64_t queries =
        std::min(d.one_of({d.between(1, 4), d.extent(), several_blocks()}), most_queries);
    const bool varies = d.one_in(4);
    queries_ = varies ? Size::varying(queries) : Size(queries);
    keys_ = varies ? Size::varying(keys) : Size(keys);
  }

  void write() {
    // A NaN spreads through an added mask and through a weight of 0, unless its block is skipped.
    const bool adds_mask = d.one_in(3);
    const bool is_backward = d.one_in(4);
    const bool wild = std::exchange(d.wild, d.wild && !adds_mask && !is_backward);
    const Size size = head_size();
    const ValueId query = d.input(d.dtype, {samples_, key_heads_ * group_, queries_, size}).id;
    const ValueId key = repeated_heads(size);
    d.wild = false;
    const DType dtype = d.one_in(3) ? d.dtype : compute_type(d.dtype);
    ValueId scores = changed(b.matmul(query, b.transpose(key), dtype));
    if (!d.one_in(4)) {
      scores = adds_mask ? b.add(scores, hidden(b.constant(dtype, 0.0), minus_infinity))
                         : hidden(scores, d.one_of({minus_infinity, minus_infinity, lowest}));
    }
    const ValueId value = repeated_heads(d.one_in(2) ? size : head_size());
    if (is_backward) {
      write_gradients(query, key, value, b.widen(scores));
    } else {
      const ValueId weights = b.convert(weights_of(b.widen(scores)), d.dtype);
      d.keep({b.matmul(weights, value), largest_input, false});
    }
    d.wild = wild;
  }

 private:
  void write_gradients(ValueId query, ValueId key, ValueId value, ValueId scores) {
    const DType wide = b.dtype(scores);
    const Shape rows{samples_, key_heads_ * group_, queries_, 1};
    const ValueId gradient = d.input(d.dtype, {rows[0], rows[1], rows[2], b.extent(value, 3)}).id;
    const ValueId bounded = apply(MapOp::mul, scores, 0.125);
    const ValueId weights = b.map(MapOp::exp, {b.sub(bounded, d.input(wide, rows).id)});
    const ValueId of_weights = b.matmul(gradient, b.transpose(value), wide);
    const ValueId centred = b.sub(of_weights, d.input(wide, rows).id);
    const ValueId of_scores =
        b.convert(b.mul(weights, apply(MapOp::mul, centred, 0x1p-6)), d.dtype);
    d.graph.outputs.push_back(b.matmul(of_scores, key));
    d.graph.outputs.push_back(d.one_in(2) ? b.matmul(b.transpose(of_scores), query)
                                          : b.matmul(b.transpose(query), of_scores));
    d.graph.outputs.push_back(b.matmul(b.transpose(b.convert(weights, d.dtype)), gradient));
  }

  std::int64_t several_blocks() {
    return ir::mask_block * d.between(1, 4) + d.one_of<std::int64_t>({0, 1, d.between(2, 127)});
  }

  Size head_size() {
    return d.profile.aligned ? 8 * d.between(1, 16) : std::min<std::int64_t>(d.extent(), 80);
  }

  ValueId repeated_heads(const Size& size) {
    const ValueId heads = d.input(d.dtype, {samples_, key_heads_, 1, keys_, size}).id;
    return b.reshape(b.expand(heads, {samples_, key_heads_, group_, keys_, size}),
                     {samples_, key_heads_ * group_, keys_, size});
  }

  ValueId apply(MapOp op, ValueId x, const ir::Scalar& number) {
    return b.map(op, {x, b.constant_like(x, number)});
  }

  // How far each key lies behind each query.
  ValueId distances() { return b.sub(b.unsqueeze(b.iota(queries_), 1), b.iota(keys_)); }

  ValueId changed(ValueId products) {
    const ValueId scores = apply(MapOp::mul, products, 0.125);
    switch (d.between(0, 5)) {
      case 0:
        return apply(MapOp::mul, b.map(MapOp::tanh, {scores}), 4.0);
      case 1:
        return b.add(scores, d.input_beside({scores}).id);
      case 2: {
        const ValueId near = apply(MapOp::min, b.map(MapOp::abs, {distances()}), Size(6));
        return b.add(scores, b.take(d.input(b.dtype(scores), {7}).id, 0, near));
      }
      default:
        return scores;
    }
  }

  ValueId shown() {
    const Shape for_each_sample{samples_, 1, 1, 1};
    switch (d.between(0, 4)) {
      case 0:  // causal
        return apply(MapOp::le, b.map(MapOp::neg, {distances()}), Size(d.between(-2, 200)));
      case 1:  // a window
        return apply(MapOp::lt, b.map(MapOp::abs, {distances()}), Size(d.between(1, 200)));
      case 2:  // padded on the right
        return b.map(MapOp::lt, {b.iota(keys_), d.indices(for_each_sample, keys_)});
      case 3: {  // every other run of keys
        const ValueId shifted = b.add(b.iota(keys_), d.indices(for_each_sample, keys_));
        return apply(MapOp::lt, apply(MapOp::rem, shifted, Size(300)), Size(d.between(1, 160)));
      }
      default:
        return d.input(DType::boolean, {d.one_in(2) ? 1 : queries_, keys_}).id;
    }
  }

  ValueId hidden(ValueId x, double filling) {
    const ValueId nothing = b.constant(b.dtype(x), filling);
    const ValueId mask = d.one_in(4) ? both_shown() : shown();
    return d.one_in(2) ? b.select(mask, x, nothing)
                       : b.select(b.map(MapOp::bit_not, {mask}), nothing, x);
  }

  ValueId both_shown() {
    const ValueId first = shown();
    return b.map(MapOp::bit_and, {first, shown()});
  }

  ValueId weights_of(ValueId scores) {
    const ValueId largest = b.reduce(ReduceKind::max, scores, {3}, true);
    const std::int64_t kind = d.between(0, 4);
    if (kind == 0) {  // zeros for a row that is all hidden
      const ValueId weights = b.softmax(scores);
      return b.select(apply(MapOp::eq, largest, minus_infinity), b.constant_like(weights, 0.0),
                      weights);
    }
    if (kind == 1) {  // a sink takes part of the weight
      const ValueId sink = d.input(b.dtype(scores), {key_heads_ * group_, 1, 1}).id;
      const ValueId centre = b.map(MapOp::max, {largest, sink});
      const ValueId weights = b.map(MapOp::exp, {b.sub(scores, centre)});
      const ValueId rest = b.map(MapOp::exp, {b.sub(sink, centre)});
      return b.div(weights, b.add(b.sum(weights, {3}, true), rest));
    }
    if (kind == 2) {  // the log-sum-exp is a result too
      const ValueId weights = b.map(MapOp::exp, {b.sub(scores, largest)});
      const ValueId total = b.sum(weights, {3}, true);
      d.graph.outputs.push_back(b.add(largest, b.map(MapOp::log, {total})));
      return b.div(weights, total);
    }
    if (kind == 3) {  // the sink is one more score, whose weight is dropped
      const ValueId sink = d.input(b.dtype(scores), b.shape(largest)).id;
      return b.slice(b.softmax(b.concat({scores, sink}, 3)), 3, 0, keys_);
    }
    return b.softmax(scores);
  }

  Draft& d;
  ir::Builder& b;
  std::int64_t samples_, key_heads_, group_;
  Size queries_, keys_;
};

}  // namespace

void attention(Draft& d) {
  AttentionWriter(d).write();
}

}  // namespace rabbet::random
