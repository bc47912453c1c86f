"""Counts in bins of equal width."""

import torch

from rabbet._native import DType
from rabbet.dtypes import is_float
from rabbet.lowering.expr import Declined, Expr
from rabbet.lowering.operation import Operation, fixed, lowers
from rabbet.sizes import example

aten = torch.ops.aten

_MOST_BINS = 1024  # each of which looks at every element
_MOST_COMPARISONS = 2**26


@lowers(aten.histc.default)
def histc(op: Operation, x: Expr, bins: int = 100, min: float = 0, max: float = 0) -> Expr:
    """Finds each element's bin by eager's arithmetic."""
    count, low, high = int(fixed(bins)), fixed(min), fixed(max)
    kinds = (DType.f32, DType.f64, *((DType.i32, DType.i64) if op.for_gpu else ()))
    if x.dtype not in kinds:
        raise Declined(f"it counts {x.dtype.name}")
    if not (-(2**24) < low < high < 2**24 and low == int(low) and high == int(high)):
        raise Declined("its bounds come from the data, or are no small whole numbers")
    x = x.reshape([-1]) if 0 not in x.shape else x.reshape([0])
    if not 0 < count <= _MOST_BINS or count * example(x.shape[0]) > _MOST_COMPARISONS:
        raise Declined("eager's kernel is faster for so many bins and elements")
    x = x if is_float(x.dtype) else x.to(DType.i64)
    is_inside = (x >= int(low)) & (x <= int(high))
    scaled = (x - int(low)).where(is_inside, 0) * count
    width = int(high - low)
    # A GPU's fp32 quotient may be off in its last place, and so across a whole number.
    quotient = (
        (scaled.cast(DType.f64) / width).cast(x.dtype) if is_float(x.dtype) else scaled / width
    )
    place = quotient.cast(DType.i32).at_most(count - 1).where(is_inside, -1)
    hits = place.eq(op.iota(count).unsqueeze(1))
    return hits.to(DType.i32).sum([1], keep=False)
