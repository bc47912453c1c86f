#include "tune/scatter_bounds.h"

#include <optional>
#include <vector>

namespace rabbet::tune {
namespace {

using ir::ValueId;

// Whatever has the base's shape may be as large as a KV cache, so allowances for error are made on
// the source's side wherever they can be.
class ScatterBounds {
 public:
  ScatterBounds(const ir::Scatter& scatter, DType dtype, std::span<const Interval> operands,
                GraphWriter& write, Intervals& intervals)
      : scatter_(scatter),
        dtype_(dtype),
        base_(operands[0]),
        source_(operands[1]),
        write_(write),
        intervals_(intervals) {
    for (const Interval index : operands.subspan(2)) {
      indices_.push_back(index.low);
      if (!index.exact()) {
        const ValueId certain = intervals_.is_certain(index);
        certain_ = certain_ ? write_.both(*certain_, certain) : certain;
      }
    }
  }

  Interval bounds() {
    const Interval result = scatter_.accumulate ? accumulated() : overwritten();
    return certain_ ? known_where(is_out_of_doubt(), result) : result;
  }

 private:
  Interval overwritten() {
    const ValueId writers = arrivals();
    const ValueId is_alone = write_.map(MapOp::eq, {writers, write_.constant(writers, 1)});
    return scattered(cast(base_, dtype_), known_where(is_alone, source_));
  }

  Interval accumulated() {
    if (scatter_.kind == ReduceKind::sum) {
      return added();
    }
    if (scatter_.kind == ReduceKind::product && dtype_ != DType::boolean) {
      return is_float(dtype_) ? multiplied_floats() : multiplied_integers();
    }
    return scattered(cast(base_, dtype_), cast(source_, dtype_));
  }

  // The size and the sign are bounded apart. Each multiplication may round, and may underflow.
  Interval multiplied_floats() {
    const DType wide = compute_type(dtype_);
    const Interval base = cast(base_, wide);
    const Interval factors = cast(source_, wide);
    const double underflow = dtype_ == DType::f16 ? 1e-6 : 1e-30;
    const Interval sizes =
        intervals_.loosened(intervals_.magnitude(factors), 4 * unit_roundoff(dtype_));
    const Interval size = scattered(intervals_.magnitude(base), sizes);
    const ValueId sign = indexed(scatter_, {sign_of(base.low), sign_of(factors.low)}, indices_);
    const ValueId zero = write_.constant(sign, 0);
    const ValueId is_signed = write_.map(MapOp::lt, {zero, size.low});
    const ValueId is_positive = write_.both(is_signed, write_.map(MapOp::lt, {zero, sign}));
    const ValueId is_negative = write_.both(is_signed, write_.map(MapOp::lt, {sign, zero}));
    const Interval product{
        write_.select(is_positive, size.low, write_.map(MapOp::neg, {size.high})),
        write_.select(is_negative, write_.map(MapOp::neg, {size.low}), size.high)};
    return cast(intervals_.loosened(product, 0, underflow), dtype_);
  }

  ValueId sign_of(ValueId value) {
    const ValueId is_negative = write_.map(MapOp::lt, {value, write_.constant(value, 0)});
    return write_.select(is_negative, write_.constant(value, -1), write_.constant(value, 1));
  }

  // A product of integers wraps, so it is known only where every factor is.
  Interval multiplied_integers() {
    const ValueId product = indexed(
        scatter_, {write_.cast(base_.low, dtype_), write_.cast(source_.low, dtype_)}, indices_);
    const ValueId certain =
        indexed(ir::Scatter{scatter_.follows, true, ReduceKind::min},
                {intervals_.is_certain(base_), intervals_.is_certain(source_)}, indices_);
    return known_where(certain, {product, product});
  }

  // A kernel may round to the base's dtype after each of the n additions to an element. That errs
  // by at most n roundoffs of the sum of all magnitudes, and each term takes its share of this.
  Interval added() {
    if (!is_float(dtype_)) {
      return scattered(cast(base_, dtype_), cast(source_, dtype_));
    }
    const DType wide = compute_type(dtype_);
    const Interval base = cast(base_, wide);
    const Interval terms = cast(source_, wide);
    const ValueId start = intervals_.magnitude({gathered(base.low), gathered(base.high)}).high;
    const ValueId own =
        write_.map(MapOp::mul, {intervals_.magnitude(terms).high, write_.cast(arrivals(), wide)});
    const ValueId share = write_.map(MapOp::add, {start, own});
    const ValueId radius =
        write_.map(MapOp::mul, {share, write_.constant(share, 3 * unit_roundoff(dtype_))});
    const Interval loose = intervals_.maybe_rounded(intervals_.loosened_by(terms, radius), dtype_);
    return cast(scattered(base, loose), dtype_);
  }

  // For each element of the source, how many go to its place, itself included.
  ValueId arrivals() {
    const ValueId none = write_.constant({DType::f32, shape_of(base_)}, 0.0);
    const ValueId ones = write_.constant({DType::f32, shape_of(source_)}, 1.0);
    return gathered(indexed(ir::Scatter{scatter_.follows, true}, {none, ones}, indices_));
  }

  // For each element of the base, whether all indices that could lead to it are certain.
  ValueId is_out_of_doubt() {
    Shape slices = shape_of(base_);
    for (std::size_t axis = 0; axis < slices.size(); ++axis) {
      if (scatter_.follows[axis] == ir::indexed_axis) {
        slices[axis] = 1;
      }
    }
    const ValueId none = write_.constant({DType::f32, slices}, 0.0);
    const ValueId doubts = write_.cast(write_.negation(*certain_), DType::f32);
    const std::vector<ValueId> zeros(indices_.size(), write_.constant(indices_.front(), 0));
    const ValueId total = indexed(ir::Scatter{scatter_.follows, true}, {none, doubts}, zeros);
    return write_.expand(write_.map(MapOp::eq, {total, none}), shape_of(base_));
  }

  // Gives the scatter's dtype. An integer is narrowed first, so that its whole range is its own.
  Interval known_where(ValueId condition, Interval value) {
    const DType working = is_float(dtype_) ? compute_type(dtype_) : dtype_;
    return cast(intervals_.known_where(condition, cast(value, working)), dtype_);
  }

  Interval scattered(Interval base, Interval source) {
    return {indexed(scatter_, {base.low, source.low}, indices_),
            indexed(scatter_, {base.high, source.high}, indices_)};
  }

  ValueId gathered(ValueId base) { return indexed(ir::Gather{scatter_.follows}, {base}, indices_); }

  ValueId indexed(const ir::Operation& operation, std::vector<ValueId> operands,
                  const std::vector<ValueId>& indices) {
    operands.insert(operands.end(), indices.begin(), indices.end());
    return write_.graph().add_value(operation, std::move(operands));
  }

  Interval cast(Interval value, DType dtype) {
    const ValueId low = write_.cast(value.low, dtype);
    return {low, value.exact() ? low : write_.cast(value.high, dtype)};
  }

  Shape shape_of(Interval value) const { return write_.graph().shape(value.low); }

  const ir::Scatter& scatter_;
  DType dtype_;
  Interval base_, source_;
  std::vector<ValueId> indices_;
  std::optional<ValueId> certain_;  // for each element of the source; unset if all are
  GraphWriter& write_;
  Intervals& intervals_;
};

}  // namespace

Interval scatter_bounds(const ir::Scatter& scatter, DType dtype, std::span<const Interval> operands,
                        GraphWriter& write, Intervals& intervals) {
  return ScatterBounds(scatter, dtype, operands, write, intervals).bounds();
}

}  // namespace rabbet::tune
