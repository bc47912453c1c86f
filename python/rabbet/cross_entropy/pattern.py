"""Finds the way from a product to its cross-entropy in a joint graph, and the way back."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch.fx import Node
from torch.fx.node import map_arg

from rabbet.host_call import has_effects
from rabbet.linearity import COPIES, DERIVATIVES, RESHAPES, is_linear
from rabbet.lowering import has_pointwise_tag

aten = torch.ops.aten

Values = dict[Node, Any]
Joins = dict[Node, Node]

_SLICES = {aten.slice.Tensor: 1, aten.slice_backward.default: 2}  # and the argument with the axis


class Unmatched(Exception):
    """The graph is not a cross-entropy that can be rewritten."""


def _require(condition: object) -> None:
    if not condition:
        raise Unmatched


def _tensor(node: Node) -> torch.Tensor:
    value = node.meta.get("val")
    if not isinstance(value, torch.Tensor):
        raise Unmatched
    return value


def _is_scalar(node: Node) -> bool:
    return not isinstance(node.meta["val"], torch.Tensor) or node.meta["val"].dim() == 0


def _scalars_of(nodes: Iterable[Node]) -> list[Node]:
    return [x for node in nodes for x in node.all_input_nodes if _is_scalar(x)]


def _readers(node: Node) -> list[Node]:
    return [user for user in node.users if user.target is not aten.sym_size.int]


def _is_copy(node: Node) -> bool:
    """It may round to another float of 16 bits or more, but stays on its device."""
    if node.target not in COPIES:
        return False
    result, operand = _tensor(node), _tensor(node.all_input_nodes[0])
    return result.is_floating_point() and result.itemsize > 1 and result.device == operand.device


def _uncopied(node: Any) -> Any:
    while isinstance(node, Node) and _is_copy(node):
        node = node.args[0]
    return node


def _operands(node: Any, target: object) -> tuple[Any, ...]:
    node = _uncopied(node)
    _require(isinstance(node, Node) and node.target is target and node.kwargs.keys() <= {"dtype"})
    return tuple(node.args)


def _row_total(node: Any, target: object) -> Any:
    operand, axes, *_ = _operands(node, target)
    _require(list(axes) in ([1], [-1]))
    return operand


def _descendants(node: Node, ends: set[Node]) -> set[Node]:
    found, pending = {node}, [node]
    while pending:
        readers = set(_readers(pending.pop())) - found - ends
        found |= readers
        pending += readers
    return found


def _moves_rows(node: Node, columns: int) -> bool:
    if node.target not in (*RESHAPES, *_SLICES):
        return False
    result, operand = _tensor(node), _tensor(node.all_input_nodes[0])
    lengths = result.shape[-1:] + operand.shape[-1:]
    if node.target in _SLICES and node.args[_SLICES[node.target]] in (-1, result.dim() - 1):
        return False
    return len(lengths) == 2 and all(isinstance(n, int) and n == columns for n in lengths)


def _is_elementwise(node: Node) -> bool:
    if node.target in COPIES:
        return _is_copy(node)
    return has_pointwise_tag(node) or node.target in DERIVATIVES


@dataclasses.dataclass(frozen=True)
class Path:
    """Leads from `start` to `end` by pointwise work with scalars, and by moving whole rows."""

    start: Node
    end: Node
    steps: list[Node]  # in the graph's order
    logits: Node  # which the steps may read too
    # The steps that add the gradient of returned logits, each with its operand on the path.
    joins: Joins

    @classmethod
    def between(cls, start: Node, end: Node, logits: Node, joins: Joins) -> "Path":
        columns = _tensor(logits).size(1)
        steps, pending = set[Node](), [end]
        while pending:
            if (node := pending.pop()) not in (start, logits, *steps):
                _require(_moves_rows(node, columns) or _is_elementwise(node))
                steps.add(node)
                operands = [joins[node]] if node in joins else node.all_input_nodes
                pending += [x for x in operands if not _is_scalar(x)]
        return cls(start, end, sorted(steps), logits, {x: joins[x] for x in steps & joins.keys()})

    @property
    def drops_rows(self) -> bool:
        return any(step.target in _SLICES for step in self.steps)

    @property
    def reads_logits(self) -> bool:
        return any(self.logits in step.all_input_nodes for step in self.steps)

    @property
    def scalars(self) -> list[Node]:
        """What `compute` needs."""
        return _scalars_of(filter(_is_elementwise, self.steps))

    @property
    def sizes(self) -> list[Node]:
        """What `move` needs."""
        return _scalars_of(itertools.filterfalse(_is_elementwise, self.steps))

    def compute(self, first: torch.Tensor, logits: torch.Tensor, scalars: Values) -> torch.Tensor:
        """Its pointwise work alone, with nothing rounded."""
        known: dict[Node, torch.Tensor] = scalars | {self.logits: logits, self.start: first}
        for step in self.steps:
            if step in self.joins:
                known[step] = known[self.joins[step]]
            elif step.target in COPIES or not _is_elementwise(step):
                known[step] = known[step.all_input_nodes[0]]
            else:
                args, kwargs = map_arg((step.args, step.kwargs), known.__getitem__)
                known[step] = _callable(step)(*args, **kwargs)
        return known[self.end]

    def move(self, rows: torch.Tensor, sizes: Values) -> torch.Tensor:
        """Its moves alone, on rows of any length."""
        known = {self.start: rows}
        for step in self.steps:
            sources = [known[x] for x in step.all_input_nodes if x in known]
            if sources and _is_elementwise(step):
                known[step] = sources[0]
            elif sources:
                args: list[Any] = list(map_arg(step.args[1:], sizes.__getitem__))
                if step.target is not aten.slice.Tensor:
                    args[0] = [*args[0][:-1], rows.size(-1)]
                move = torch.reshape if step.target in RESHAPES else _callable(step)
                known[step] = move(sources[0], *args)
        return known[self.end]

    def require_one_order_of_rows(self) -> None:
        """Pointwise work must combine only elements that come from the same logit."""
        slices: dict[Node, tuple[Node, ...]] = {self.start: ()}
        for step in self.steps:
            sources = [x for x in step.all_input_nodes if not _is_scalar(x)]
            _require(len({(slices[x], str(_tensor(x).shape)) for x in sources}) == 1)
            slices[step] = slices[sources[0]] + ((step,) if step.target in _SLICES else ())

    def require_derivative_of(self, forward: "Path") -> None:
        """Hooks and custom functions may do anything to a gradient. It must only be scaled."""
        gradients = {self.start}
        for step in self.steps:
            if gradients.intersection(step.all_input_nodes):
                _require(step in self.joins or is_linear(step, gradients))
                _require("rounding_mode" not in step.kwargs)
                gradients.add(step)
        _require(len(self.joins) <= 1 and gradients.issuperset(self.joins))
        for join in self.joins:  # no part of the loss's gradient may go around it
            _require(self.end not in _descendants(self.start, {join}))
        cut = [x.args[1:] for x in forward.steps if x.target in _SLICES]
        padded = [x.args[2:] for x in self.steps[::-1] if x in gradients and x.target in _SLICES]
        _require([(*bounds, 1)[:4] for bounds in cut] == padded)


def _callable(node: Node) -> Callable[..., Any]:
    assert callable(node.target)
    return node.target


@dataclasses.dataclass(frozen=True)
class CrossEntropy:
    product: Node
    forward: Path  # from the product to what the softmax takes
    loss: Node  # nll_loss_forward
    row_sums: list[Node]  # of the log-probabilities, for smoothing
    picked_slope: Node  # nll_loss_backward
    uniform_slope: Node | None  # what smoothing adds to that in each row, before it is broadcast
    backward: Path  # from the gradient of what the softmax takes to that of the product
    readers: list[Node]  # of that gradient: products, and sums over its rows
    keeps_logits: bool  # for more than the loss

    @property
    def columns(self) -> int:
        return _tensor(self.product).size(1)

    @property
    def operands(self) -> list[Node]:
        """All that the loss is made of."""
        tensors = self.product.all_input_nodes + self.loss.all_input_nodes[1:]
        return tensors + self.forward.scalars + self.forward.sizes + self.backward.scalars

    def made_of_logits(self) -> list[Node]:
        """In the graph's order, from the product on."""
        return sorted(_descendants(self.product, set()))


def _softmax_operand(log_probabilities: Node) -> Node:
    shifted, logarithm = _operands(log_probabilities, aten.sub.Tensor)
    (total,) = _operands(logarithm, aten.log.default)
    exponentials = _row_total(total, aten.sum.dim_IntList)
    scores, largest = _operands(shifted, aten.sub.Tensor)
    _require(_operands(exponentials, aten.exp.default) == (shifted,))
    _require(_row_total(largest, aten.amax.default) is scores)
    return scores  # type: ignore[no-any-return]


def _slopes(gradient: Node, log_probabilities: Node) -> tuple[Node, Node | None]:
    """`gradient` must be slopes - probabilities * slopes.sum(1)."""
    slopes, subtracted = _operands(gradient, aten.sub.Tensor)
    probabilities, total = _operands(subtracted, aten.mul.Tensor)
    _require(_uncopied(*_operands(probabilities, aten.exp.default)) is log_probabilities)
    _require(_row_total(total, aten.sum.dim_IntList) is slopes)
    if _uncopied(slopes).target is aten.nll_loss_backward.default:
        return _uncopied(slopes), None
    picked, uniform = map(_uncopied, _operands(slopes, aten.add.Tensor))
    if picked.target is not aten.nll_loss_backward.default:
        picked, uniform = uniform, picked
    _operands(picked, aten.nll_loss_backward.default)
    column = _operands(uniform, aten.expand.default)[0]
    _require(_tensor(column).dim() == 2 and isinstance(_tensor(column).size(1), int))
    _require(_tensor(column).size(1) == 1)
    return picked, column


def _is_gradient_reader(node: Node) -> bool:
    is_column_sum = node.target is aten.sum.dim_IntList and node.args[1] == [0] and not node.kwargs
    return node.target is aten.mm.default or (is_column_sum and _tensor(node).dim() <= 2)


def _last_gradient(first: Node) -> tuple[Node, list[Node]]:
    """The one value that leaves the pointwise work on the gradient, and what reads it."""
    readers = {node for node in first.graph.nodes if node > first and _is_gradient_reader(node)}
    inside = _descendants(first, readers)
    ends = [node for node in inside if readers.intersection(node.users)]
    last = {node.all_input_nodes[0] if node.target is aten.t.default else node for node in ends}
    _require(len(last) == 1 and all(node.op != "output" for node in inside))
    found = sorted({reader for node in ends for reader in readers.intersection(node.users)})
    for reader in found:
        gradients = [x for x in reader.args if isinstance(x, Node) and x in inside]
        _require(len(gradients) == 1 and (gradients[0] in last or reader.target is aten.mm.default))
    return last.pop(), found


def _only_loss(product: Node) -> Node:
    losses = [x for x in _descendants(product, set()) if x.target is aten.nll_loss_forward.default]
    _require(len(losses) == 1 and _tensor(losses[0].all_input_nodes[0]).dim() == 2)
    return losses[0]


def _other_readers(log_probabilities: Node, loss: Node) -> tuple[list[Node], Node]:
    """The sums of their rows, and the gradient of the softmax's operand, which is made of them."""
    later = _descendants(log_probabilities, set())
    copies = sorted(node for node in later if _uncopied(node) is log_probabilities)
    readers = [reader for copy in copies for reader in _readers(copy) if reader not in copies]
    row_sums = [reader for reader in readers if reader.target is aten.sum.dim_IntList]
    others = [reader for reader in readers if reader is not loss and reader not in row_sums]
    _require(len(others) == 1 and all(node > loss for node in row_sums))
    for node in row_sums:
        _row_total(node, aten.sum.dim_IntList)
    subtracted = _readers(others[0])
    _require(len(subtracted) == 1 and len(_readers(subtracted[0])) == 1)
    return row_sums, _readers(subtracted[0])[0]


def is_repeatable(node: Node) -> bool:
    return not (isinstance(node.target, torch._ops.OperatorBase) and has_effects(node.target))


def _require_logits_can_wait(found: CrossEntropy) -> None:
    """They are computed with the loss, so their other readers have to run after its operands."""
    early = {node for node in found.made_of_logits() if node < found.loss}
    _require(early.isdisjoint(found.operands) and all(map(is_repeatable, early)))


def match(product: Node, joins: Joins) -> CrossEntropy:
    """Raises Unmatched unless the product's gradient is that of one cross-entropy of its rows, but
    for what `joins` add to it."""
    loss = _only_loss(product)
    log_probabilities = _uncopied(loss.args[0])
    forward = Path.between(product, _softmax_operand(log_probabilities), product, {})
    forward.require_one_order_of_rows()

    row_sums, gradient = _other_readers(log_probabilities, loss)
    picked, uniform = _slopes(gradient, log_probabilities)
    _require(picked.args[2] is loss.args[1] and picked.args[5] == loss.args[4])

    last, gradient_readers = _last_gradient(gradient)
    backward = Path.between(gradient, last, product, joins)
    backward.require_derivative_of(forward)
    _require(all(node < loss for node in backward.scalars))
    _require(uniform is None or not backward.reads_logits)

    ends = {loss, *row_sums, *gradient_readers}
    keeps_logits = any(node.op == "output" for node in _descendants(product, ends))
    found = CrossEntropy(
        product, forward, loss, row_sums, picked, uniform, backward, gradient_readers, keeps_logits
    )
    _require(keeps_logits or not backward.joins)
    if keeps_logits:
        _require_logits_can_wait(found)
    return found
