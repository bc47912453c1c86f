"""The arguments that a graph was traced with, as plain data that outlives the trace."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import torch

from rabbet.dtypes import DTYPES
from rabbet.sizes import Symbolic


def example_number(number: Any) -> Any:
    if not isinstance(number, Symbolic):
        return number
    hint = number.node.hint
    return hint if isinstance(hint, int | float) else 1


def example_layout(traced: torch.Tensor) -> tuple[list[int], list[int]]:
    return list(map(example_number, traced.shape)), list(map(example_number, traced.stride()))


def _varies(extent: int | torch.SymInt) -> bool:
    return isinstance(extent, torch.SymInt) and not extent.node.expr.is_number


@dataclasses.dataclass(frozen=True)
class _Tensor:
    dtype: torch.dtype
    device: torch.device
    shape: list[int]
    strides: list[int]
    varies: list[bool]  # for each axis

    def empty(self) -> torch.Tensor:
        return torch.empty_strided(self.shape, self.strides, dtype=self.dtype, device=self.device)

    def text(self, shape: Sequence[int]) -> str:
        known = DTYPES.get(self.dtype)
        name = str(self.dtype).removeprefix("torch.") if known is None else known.name
        axes = zip(shape, self.varies, strict=True)
        return f"{name}[{', '.join(f'{n}*' if varies else str(n) for n, varies in axes)}]"


def _described(traced: object) -> object:
    """None for what no plan reads."""
    if isinstance(traced, torch.Tensor) and traced.layout == torch.strided and not traced.is_nested:
        varies = list(map(_varies, traced.shape))
        return _Tensor(traced.dtype, traced.device, *example_layout(traced), varies)
    return example_number(traced) if isinstance(traced, Symbolic | int | float) else None


class TracedArguments:
    def __init__(self, graph: torch.fx.Graph) -> None:
        nodes = graph.find_nodes(op="placeholder")
        self._arguments = [_described(node.meta.get("val")) for node in nodes]

    def examples(self) -> list[Any]:
        """Arguments of the traced sizes, to plan a graph that no call has reached."""
        return [x.empty() if isinstance(x, _Tensor) else x for x in self._arguments]

    def varying(self, arguments: Sequence[Any]) -> list[str]:
        """Those of a call's tensors whose sizes may differ in another, such as "f32[8*, 64]"."""
        pairs = zip(self._arguments, arguments, strict=True)
        return [
            traced.text(argument.shape)
            for traced, argument in pairs
            if isinstance(traced, _Tensor) and any(traced.varies)
        ]
