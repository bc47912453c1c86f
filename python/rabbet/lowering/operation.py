"""The table of lowerings, and what a lowering knows about the node in hand."""

import dataclasses
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

import torch
from torch.fx import Node
from torch.utils._pytree import tree_leaves

from rabbet._native import DType, Graph
from rabbet.dtypes import DTYPES, TORCH_DTYPES, compute_type, is_float
from rabbet.host_call import Path, readers
from rabbet.lowering.expr import Declined, Expr, Operand, Scalar, constant
from rabbet.sizes import Size, Symbolic, examples
from rabbet.tensors import Tensors

# Takes an Operation, then the ATen operation's own arguments. Gives an Expr for each result,
# which is then converted to eager's dtype, or None for one that it does not compute.
Lowering = Callable[..., Expr | Sequence[Expr | None]]
LOWERINGS: dict[object, Lowering] = {}

_Function = TypeVar("_Function", bound=Callable[..., Any])


def has_pointwise_tag(node: Node) -> bool:
    return torch.Tag.pointwise in getattr(node.target, "tags", ())


def is_pointwise_or_cast(node: Node) -> bool:
    return has_pointwise_tag(node) or node.target is torch.ops.aten._to_copy.default


def lowers(*targets: object) -> Callable[[_Function], _Function]:
    def register(function: _Function) -> _Function:
        LOWERINGS.update(dict.fromkeys(targets, function))
        return function

    return register


def fixed(number: object) -> float:
    """For an argument that the builder takes only as a plain number."""
    if not isinstance(number, int | float):
        raise Declined("an argument changes from call to call")
    return number


@dataclasses.dataclass(frozen=True)
class Operation:
    graph: Graph
    tensors: Tensors
    node: Node
    for_gpu: bool
    for_sycl: bool  # which has no scans and no sorts
    # The value with memory of its own that a chain of views reads, and its node.
    memory_under: Callable[[Node], tuple[Expr, Node]]
    # An operand of the node, and a symbolic number, as a lowering takes them.
    argument: Callable[[Node], Any]
    number: Callable[[Symbolic], Any]
    # By signature: the graph's decompositions so far, and those that the node is a piece of.
    traced: dict[Hashable, Any]
    within: tuple[Hashable, ...] = ()

    @property
    def results(self) -> Sequence[torch.Tensor]:
        """Eager's, as fake tensors."""
        value = self.node.meta["val"]
        return tree_leaves(value) if isinstance(value, list | tuple) else [value]

    @property
    def dtype(self) -> DType:
        """Of the first result."""
        return DTYPES[self.results[0].dtype]

    @property
    def shape(self) -> list[Size]:
        return self.tensors.shape(self.results[0])

    def typed(self, operand: Operand, dtype: DType | None = None) -> Expr:
        """The operand promoted to `dtype`, or to the result's."""
        dtype = self.dtype if dtype is None else dtype
        if isinstance(operand, Expr):
            return operand.to(dtype)
        return constant(self.graph, operand, dtype)

    def wide(self, operand: Operand) -> Expr:
        """For formulas of several steps, any of which a plan might store."""
        return self.typed(operand, compute_type(self.dtype))

    def rounded(self, operand: Operand) -> Expr:
        """The operand as an element of the result, for operations that only move values."""
        if isinstance(operand, Expr):
            return operand.cast(self.dtype)
        self._check_scalar(operand)
        if compute_type(self.dtype) == self.dtype:
            return self.typed(operand)
        return self.wide(operand).cast(self.dtype)

    def factor(self, alpha: Operand) -> Operand:
        """The `alpha` of a sum, which eager refuses if the result's integers cannot hold it."""
        if not (isinstance(alpha, Expr) or is_float(self.dtype)):
            self._check_scalar(alpha)
        return alpha

    def _check_scalar(self, scalar: Scalar) -> None:
        if isinstance(scalar, int | float):
            self.check_fits(scalar)
        elif self._limits()[1] < 2**31 - 1:
            raise Declined(f"a size may not fit {TORCH_DTYPES[self.dtype]}")
        elif self.dtype == DType.i32:
            self.tensors.require_fit(scalar, torch.int32)

    def check_fits(self, number: float) -> None:
        """Eager may refuse to fill a tensor with a number that its dtype cannot hold."""
        lowest, highest = self._limits()
        if math.isfinite(number) and not lowest <= number <= highest:
            raise Declined(f"{number} does not fit {TORCH_DTYPES[self.dtype]}")

    def _limits(self) -> tuple[float, float]:
        if self.dtype == DType.boolean:
            return -math.inf, math.inf
        dtype = TORCH_DTYPES[self.dtype]
        limits = torch.finfo(dtype) if is_float(self.dtype) else torch.iinfo(dtype)
        return limits.min, limits.max

    def iota(self, extent: Size) -> Expr:
        return Expr(self.graph, self.graph.iota(extent))

    def concat(self, pieces: Sequence[Expr], axis: int) -> Expr:
        return Expr(self.graph, self.graph.concat([piece.value for piece in pieces], axis))

    def checked(self, lowered: Expr | Sequence[Expr | None]) -> Any:
        """A lowering's results with eager's dtypes."""
        if isinstance(lowered, Expr):
            return self._checked(lowered, self.results[0])
        return self._each_checked(lowered, self.node.meta["val"], ())

    def _each_checked(self, lowered: Any, traced: Any, path: Path) -> Any:
        if isinstance(lowered, list | tuple):
            pairs = enumerate(zip(lowered, traced, strict=True))
            return [self._each_checked(x, y, (*path, position)) for position, (x, y) in pairs]
        if lowered is None and any(readers(self.node, path)):
            raise Declined(f"its result {path[-1]} is used")
        return None if lowered is None or traced is None else self._checked(lowered, traced)

    def _checked(self, result: Expr, traced: torch.Tensor) -> Expr:
        ours, eagers = examples(result.shape), examples(self.tensors.shape(traced))
        if ours != eagers:
            raise Declined(f"its result has the shape {eagers} where {ours} was expected")
        return result.to(DTYPES[traced.dtype])
