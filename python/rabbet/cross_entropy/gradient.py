"""The backward pass: plain products with the saved exponentials.

The factor for each row moves to the other operand, or to the result.
"""

from typing import Any, NamedTuple

import torch
from torch.fx import Node

from rabbet.cross_entropy.exponentials import Saved, rounded
from rabbet.cross_entropy.pattern import CrossEntropy, Values

aten = torch.ops.aten


class Gradient(NamedTuple):
    """The logits' gradient, which is `stored * factor + everywhere`, plus `at_target` there."""

    stored: Any
    factor: Any
    classes: Any
    at_target: Any
    everywhere: Any = None

    def times(self, matrix: torch.Tensor) -> torch.Tensor:
        dense = (self.stored @ matrix) * self.factor
        result: torch.Tensor = dense + self.at_target * matrix.index_select(0, self.classes)
        if self.everywhere is not None:
            result = result.add(self.everywhere * matrix.sum(0, dtype=torch.float32))
        return result.to(matrix.dtype)

    def transposed_times(self, rows: torch.Tensor) -> torch.Tensor:
        dense = self.stored.T @ (rows * self.factor).to(rows.dtype)
        return self._with_other_terms(dense, rows).to(rows.dtype)

    def column_sums(self) -> torch.Tensor:
        dense = (self.stored * self.factor).sum(0)[:, None]
        return self._with_other_terms(dense, torch.ones_like(self.factor)).to(self.stored.dtype)

    def _with_other_terms(self, dense: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
        terms, columns = self.at_target * rows, self.stored.size(1)
        sparse = aten.embedding_dense_backward(terms, self.classes, columns, -1, False)
        result: torch.Tensor = dense + sparse
        if self.everywhere is not None:
            result = result + (self.everywhere * rows).sum(0)
        return result


def factored(found: CrossEntropy, stored: Node, saved: Saved, known: Values) -> list[torch.Tensor]:
    """The fields of a Gradient."""
    classes, scale, total, others, own = (known[node] for node in saved)
    slope = known[found.picked_slope].float().sum(1, keepdim=True)
    uniform = None if found.uniform_slope is None else known[found.uniform_slope].float()
    if found.keeps_logits:  # so every row was computed
        if uniform is not None:
            uniform = found.backward.move(uniform.expand_as(slope), known)
        slope = found.backward.move(slope, known)
    spread = 0 if uniform is None else found.columns * uniform

    matrix = known[stored].flatten(1)[:, : found.columns]
    # The total is scaled first, since a small slope over it alone could underflow.
    factor = (slope + spread) / (total * -scale)
    at_target = rounded(slope * (others / total) - spread * (own / total), matrix.dtype)
    everywhere = [] if uniform is None else [uniform * ((others + own) / total)]
    return [matrix, factor, classes, at_target, *everywhere]


def with_term(nodes: Gradient, term: Node, known: Values) -> list[torch.Tensor]:
    """`stored` and `factor` for a gradient that has any matrix added to it."""
    stored, factor = known[nodes.stored], known[nodes.factor]
    return [(stored * factor + known[term]).to(stored.dtype), torch.ones_like(factor)]


def read_by(found: CrossEntropy, nodes: Gradient, reader: Node, known: Values) -> torch.Tensor:
    """What the reader makes of the logits' gradient, or of its transpose."""
    gradient = Gradient(*map(known.get, nodes))
    if reader.target is aten.sum.dim_IntList:
        return gradient.column_sums().view(reader.meta["val"].shape)

    def times(matrix: torch.Tensor, is_transposed: bool) -> torch.Tensor:
        if found.keeps_logits:
            return gradient.transposed_times(matrix) if is_transposed else gradient.times(matrix)
        if is_transposed:
            return gradient.transposed_times(found.forward.move(matrix, known))
        return found.backward.move(gradient.times(matrix), known)

    left, right = reader.all_input_nodes
    if left in known:
        return times(known[left].T, right is found.backward.end).T.contiguous()
    return times(known[right], left is not found.backward.end)
