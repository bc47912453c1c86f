"""Lowerings: how each ATen operation is written with the graph builder."""

from rabbet.lowering import (  # noqa: F401  (each adds to the table)
    activations,
    assembly,
    attention,
    attention_gradients,
    bessel,
    bits,
    channel_norms,
    chebyshev,
    convolution,
    creation,
    dropout,
    eight_bit_products,
    flex_attention,
    foreach,
    histograms,
    indexing,
    losses,
    normalization,
    optional_gradients,
    packed_weights,
    pointwise,
    pooling,
    pooling_gradients,
    products,
    rare_scaling,
    reductions,
    scans,
    searching,
    shifts,
    sorting,
    special,
    used_rows,
    views,
)
from rabbet.lowering.decomposition import lower, may_lower
from rabbet.lowering.expr import Declined, Expr
from rabbet.lowering.operation import LOWERINGS, Operation, has_pointwise_tag, is_pointwise_or_cast
from rabbet.lowering.views import is_view, root_of

__all__ = [
    "LOWERINGS",
    "Declined",
    "Expr",
    "Operation",
    "has_pointwise_tag",
    "is_pointwise_or_cast",
    "is_view",
    "lower",
    "may_lower",
    "root_of",
]
