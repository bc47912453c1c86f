"""One recorded call: how arguments reach its memory, and how results leave it."""

import collections
from collections.abc import Callable, Sequence
from typing import Any, cast

import torch

from rabbet.device import may_overlap, span
from rabbet.recorder import BoxedFunction, Recorder, Replayable

_view = torch._C._dynamo.guards._reinterpret_tensor  # type: ignore[attr-defined]
_holders = torch._C._storage_Use_Count

# Gives a result from the call's arguments and the copies of the pool's storages.
Getter = Callable[[list[Any], list[torch.Tensor]], Any]


def _memory_of(tensor: torch.Tensor) -> torch.Tensor:
    """What to copy: a tensor with broadcast axes cannot be written element by element."""
    if may_overlap(tensor.shape, tensor.stride()):
        return tensor.as_strided((span(tensor.shape, tensor.stride()),), (1,))
    return tensor


def _laid_over(storage: torch.UntypedStorage, like: torch.Tensor) -> torch.Tensor:
    return like.new_empty(0).set_(storage, like.storage_offset(), like.shape, like.stride())


def _borrowed(tensor: torch.Tensor, graph: Replayable) -> torch.UntypedStorage:
    """The tensor's storage, but one that lets the pool's later recordings use the same memory."""
    owner = tensor.untyped_storage()
    storage: Any = torch._C._construct_storage_from_data_pointer(
        owner.data_ptr(), owner.device, owner.nbytes()
    )
    storage.keeps_alive = graph
    return cast(torch.UntypedStorage, storage)


def _view_of_argument(position: int, recorded: torch.Tensor, result: torch.Tensor) -> Getter:
    if result is recorded:
        return lambda arguments, _copies: arguments[position]
    if result.dtype != recorded.dtype:
        raise RuntimeError("a result is a view of an input with another dtype")
    shape, strides = result.shape, result.stride()
    offset = result.storage_offset() - recorded.storage_offset()
    return lambda arguments, _copies: arguments[position].as_strided(
        shape, strides, arguments[position].storage_offset() + offset
    )


class _Copier:
    """Copies lists of tensors with these dtypes, in a launch for each dtype."""

    def __init__(self, examples: Sequence[torch.Tensor]) -> None:
        self._groups = collections.defaultdict(list)
        for position, example in enumerate(examples):
            self._groups[example.dtype].append(position)

    def __call__(self, to: Sequence[torch.Tensor], sources: Sequence[torch.Tensor]) -> None:
        for group in self._groups.values():
            torch._foreach_copy_([to[i] for i in group], [sources[i] for i in group])


class Recording:
    """The arguments at `moving` are copied in, and the others are used where they lie.

    Results are copied out, except that those from `first_lent` on stay in the pool. Nothing may be
    replayed in that pool while `is_lent`.
    """

    def __init__(
        self,
        recorder: Recorder,
        pool: Any,
        run: BoxedFunction,
        arguments: list[Any],
        moving: list[int],
        first_lent: int | None,
    ) -> None:
        def make_inputs() -> list[Any]:
            inputs = list(arguments)
            for i in moving:
                x = arguments[i]
                inputs[i] = recorder.allocate(tuple(x.shape), x.stride(), x.dtype)
            return inputs

        self._moving = moving
        self._copied: list[torch.Tensor] = []  # whole storages of results
        self._copy_numbers: dict[int, int] = {}
        self._lent: dict[int, torch.UntypedStorage] = {}
        with torch.inference_mode(False), torch.no_grad():
            self._graph, inputs, results = recorder.record(pool, make_inputs, run)
            if any(torch.is_tensor(x) and x.device != recorder.device for x in results):
                raise RuntimeError(f"a result is not on {recorder.device}")
            self._inputs = [
                _memory_of(_laid_over(_borrowed(inputs[i], self._graph), inputs[i])) for i in moving
            ]
            self._results = self._getters(inputs, results, first_lent)
        self._copy_in, self._copy_out = _Copier(self._inputs), _Copier(self._copied)
        self._own_holders = self._count_holders()

    def _getters(
        self, inputs: list[Any], results: Sequence[Any], first_lent: int | None
    ) -> list[Getter]:
        def getter(position: int, result: Any) -> Getter:
            if not isinstance(result, torch.Tensor):
                return lambda _arguments, _copies: result
            identity = result.untyped_storage()._cdata
            if id(result) in positions or identity in owners:
                source = positions.get(id(result), owners[identity])
                return _view_of_argument(source, inputs[source], result)
            if first_lent is not None and position >= first_lent:
                return self._lend(identity, result)
            return self._copy(identity, result)

        tensors = {i: x for i, x in enumerate(inputs) if isinstance(x, torch.Tensor)}
        positions = {id(x): i for i, x in tensors.items()}
        owners = {x.untyped_storage()._cdata: i for i, x in tensors.items()}
        return [getter(position, result) for position, result in enumerate(results)]

    def _lend(self, identity: int, result: torch.Tensor) -> Getter:
        if identity not in self._lent:
            self._lent[identity] = _borrowed(result, self._graph)
        lent = _laid_over(self._lent[identity], result)
        return lambda _arguments, _copies: lent.detach()

    def _copy(self, identity: int, result: torch.Tensor) -> Getter:
        number = self._copy_numbers.setdefault(identity, len(self._copied))
        if number == len(self._copied):
            self._copied.append(result.new_empty(0).set_(_borrowed(result, self._graph)))
        shape, strides, offset = tuple(result.shape), result.stride(), result.storage_offset()
        if (dtype := result.dtype) == self._copied[number].dtype:
            return lambda _arguments, copies: _view(copies[number], shape, strides, offset)
        return lambda _arguments, copies: _view(copies[number].view(dtype), shape, strides, offset)

    def _count_holders(self) -> int:
        return sum([_holders(storage._cdata) for storage in self._lent.values()])

    def is_lent(self) -> bool:
        """Whether a tensor of the last replay, or a view of one, still lies in the pool."""
        return self._count_holders() > self._own_holders

    def replay(self, arguments: list[Any]) -> list[Any]:
        self._copy_in(self._inputs, [_memory_of(arguments[i]) for i in self._moving])
        self._graph.replay()
        copies = [torch.empty_like(storage) for storage in self._copied]
        self._copy_out(copies, self._copied)
        results = [getter(arguments, copies) for getter in self._results]
        arguments.clear()
        return results
