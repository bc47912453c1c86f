"""Operations that PyTorch runs in the middle of a plan: their effects, and running them."""

import contextvars
import dataclasses
import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any, TypeGuard

import torch
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import flop_registry

from rabbet.device import copy_with_strides
from rabbet.frame import Held

Path = tuple[int, ...]  # to one value among an operation's nested results

_COLLECTIVES = ("_c10d_functional", "_c10d_functional_autograd", "c10d_functional", "_dtensor")
# Their arguments count elements from the start of an operand's storage.
_READ_STORAGE = (
    "aten.as_strided_copy",
    "aten.as_strided_scatter",
    "aten.sym_storage_offset",
    "auto_functionalized",
    "auto_functionalized_v2",
    "triton_kernel_wrapper_functional",
)


def name_of(target: object) -> str:
    """Such as "aten.addmm"."""
    if isinstance(target, torch._ops.OpOverload):
        return str(target.overloadpacket)
    return getattr(target, "__name__", str(target))


def writes_to_operands(target: object) -> bool:
    if isinstance(target, torch._ops.OpOverload):
        return target._schema.is_mutable
    return name_of(target) == "triton_kernel_wrapper_mutation"


def is_stream_operation(target: object) -> bool:
    """Whether it is one of the operations by which PyTorch traces waits, records and switches."""
    is_operation = isinstance(target, torch._ops.OpOverload | torch._ops.OpOverloadPacket)
    return is_operation and str(target).startswith("streams.")


def is_pytorchs_own(target: object) -> TypeGuard[torch._ops.OpOverload]:
    return isinstance(target, torch._ops.OpOverload) and target.namespace in ("aten", "prims")


def may_branch_to_custom_code(node: torch.fx.Node) -> bool:
    """Whether it runs subgraphs, as `torch.cond` does, that hold operations other than ATen's."""
    owner = node.graph.owning_module
    attributes = [x.target for x in node.all_input_nodes if x.op == "get_attr"]
    modules = [operator.attrgetter(str(name))(owner) for name in attributes]
    return any(
        isinstance(inner.target, torch._ops.OperatorBase) and not is_pytorchs_own(inner.target)
        for module in modules
        if isinstance(module, torch.fx.GraphModule)
        for inner in module.graph.nodes
    )


def is_heavy(node: torch.fx.Node) -> bool:
    """Whether it is a product, a convolution or attention."""
    is_listed = getattr(node.target, "overloadpacket", None) in flop_registry
    return is_listed or "attention" in name_of(node.target)


def has_effects(target: object) -> bool:
    """Only ATen's operations say that they have none."""
    return not is_pytorchs_own(target) or torch.Tag.nondeterministic_seeded in target.tags


def finishes_later(target: object) -> bool:
    """A collective reads its operands, and writes its results, until it is waited for."""
    return getattr(target, "namespace", None) in _COLLECTIVES and not is_wait(target)


def is_wait(target: object) -> bool:
    return getattr(target, "namespace", None) in _COLLECTIVES and "wait" in name_of(target)


def _storages(values: object) -> set[StorageWeakRef]:
    return {
        StorageWeakRef(value.untyped_storage())
        for value in tree_leaves(values)
        if isinstance(value, torch.Tensor) and value.layout == torch.strided
    }


def keeps_operands(node: torch.fx.Node) -> bool:
    """Whether its operands need eager's storage, or memory that nothing else will reuse."""
    target = node.target
    if name_of(target) in _READ_STORAGE or finishes_later(target):
        return True
    if isinstance(target, torch._ops.OpOverload) and any(
        result.alias_info is not None for result in target._schema.returns
    ):
        return True
    results = node.meta.get("val")
    # A sparse or nested tensor may wrap the operands that it was made from.
    if any(
        isinstance(result, torch.Tensor) and result.layout != torch.strided
        for result in tree_leaves(results)
    ):
        return True
    operands = [operand.meta.get("val") for operand in node.all_input_nodes]
    return not _storages(results).isdisjoint(_storages(operands))


def readers(node: torch.fx.Node, path: Path) -> Iterator[torch.fx.Node]:
    """The nodes that use one of this node's results."""
    for user in node.users:
        if path and user.target is operator.getitem:
            if user.args[1] == path[0]:
                yield from readers(user, path[1:])
        else:
            yield user


@dataclasses.dataclass(frozen=True)
class Operand:
    """Stands for a tensor that the plan hands to the call."""

    position: int


Getter = Callable[[list[Any], list[torch.Tensor]], Any]


def _getter(argument: object) -> Getter | None:
    """None for an argument that is the same in every call."""
    if isinstance(argument, Operand):
        return lambda _frame, operands: operands[argument.position]
    if isinstance(argument, Held):
        return lambda frame, _operands: frame[argument.slot]
    if isinstance(argument, dict):
        values = _getter(list(argument.values()))
        if values is None:
            return None
        return lambda frame, operands: dict(zip(argument, values(frame, operands), strict=True))
    if not isinstance(argument, list | tuple):
        return None
    varying = [(i, getter) for i, item in enumerate(argument) if (getter := _getter(item))]

    def filled(frame: list[Any], operands: list[torch.Tensor]) -> object:
        items = list(argument)
        for i, getter in varying:
            items[i] = getter(frame, operands)
        return items if isinstance(argument, list) else tuple(items)

    return filled if varying else None


Timer = Callable[["HostCall", Callable[[], Any]], Any]

# While `explain` runs a graph, this runs each of its host calls.
TIMER = contextvars.ContextVar[Timer | None]("what times host calls", default=None)


class HostCall:
    """Calls `target`, keeps some of its results in the frame and gives the rest to the plan."""

    def __init__(self, target: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]):
        self.target = target
        self._given = args, kwargs
        self._make_getters()
        self.kept: list[tuple[Path, int]] = []
        self.returned: list[tuple[Path, torch.dtype]] = []  # each with the dtype that was traced
        self.last_reads: list[int] = []  # slots that nothing needs afterwards
        # Positions of operands whose memory the plan reuses, while the target may be keeping them.
        self.copied: list[int] = []
        self.first_call_is_typical = True
        self.steers = False  # it runs compiled bodies

    def _make_getters(self) -> None:
        args, kwargs = self._given
        self.args = _getter(args) or (lambda _frame, _operands: args)
        self.kwargs = _getter(kwargs) or (lambda _frame, _operands: kwargs)

    def __getstate__(self) -> dict[str, Any]:
        return {name: x for name, x in vars(self).items() if name not in ("args", "kwargs")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._make_getters()

    def __call__(self, frame: list[Any], operands: list[torch.Tensor]) -> list[torch.Tensor]:
        results = (self._run_on_copies if self.copied else self._run)(frame, operands)
        for slot in self.last_reads:
            frame[slot] = None
        for path, slot in self.kept:
            frame[slot] = functools.reduce(operator.getitem, path, results)
        returned = []
        for path, dtype in self.returned:
            result = functools.reduce(operator.getitem, path, results)
            returned.append(result if result.dtype is dtype else self._widened(result, dtype))
        return returned

    def _run(self, frame: list[Any], operands: list[torch.Tensor]) -> Any:
        args, kwargs = self.args(frame, operands), self.kwargs(frame, operands)
        if (timer := TIMER.get()) is None:
            return self.target(*args, **kwargs)
        return timer(self, functools.partial(self.target, *args, **kwargs))

    def _run_on_copies(self, frame: list[Any], operands: list[torch.Tensor]) -> Any:
        """An operation that logs its operands keeps them. The first call shows whether it does."""
        copies = {position: copy_with_strides(operands[position]) for position in self.copied}
        storages = _storages(copies)
        results = self._run(frame, [copies.get(i, operand) for i, operand in enumerate(operands)])
        copies.clear()
        if self.first_call_is_typical and all(storage.expired() for storage in storages):
            self.copied = []
        return results

    def _widened(self, result: torch.Tensor, traced: torch.dtype) -> torch.Tensor:
        """Tracing gives some results in the type that they are computed in, such as a 16-bit batch
        norm's running statistics. The plan refuses any other difference."""
        is_exact = (
            result.is_floating_point() and torch.promote_types(result.dtype, traced) == traced
        )
        return result.to(traced) if is_exact and is_pytorchs_own(self.target) else result
