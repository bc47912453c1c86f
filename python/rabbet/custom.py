"""`rabbet.tunable`: an operation of the user's with several implementations."""

import dataclasses
import functools
import inspect
import itertools
import math
import types
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Literal, TypeVar

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from rabbet import agreement, scratch
from rabbet._native import Error, Pace, present_pace
from rabbet.backend import compile_graph
from rabbet.device import copy_with_strides
from rabbet.host_choices import HostChoice, Timing, rank_choices

Run = Callable[..., Any]
Function = TypeVar("Function", bound=Run)
Kind = Literal["returns", "fills", "decomposition"]

_REFERENCE = "reference"
_MOST_REMEMBERED = 1024


@dataclasses.dataclass(frozen=True)
class _Choice:
    function: Run
    fills: bool
    code: object  # changes when the function is edited


def _code_of(function: Run) -> object:
    def describe(code: object) -> object:
        if not isinstance(code, types.CodeType):
            return code
        return code.co_code, code.co_names, [describe(constant) for constant in code.co_consts]

    return describe(getattr(function, "__code__", None))


def _describe(argument: object) -> Hashable:
    if isinstance(argument, torch.Tensor):
        is_aligned = argument.data_ptr() % 16 == 0
        return argument.dtype, argument.shape, argument.stride(), argument.device, is_aligned
    return tuple(map(_describe, argument)) if isinstance(argument, list | tuple) else repr(argument)


def _poisoned(like: torch.Tensor) -> torch.Tensor:
    """Differs from `like` in every element."""
    poison = torch.empty_strided(like.shape, like.stride(), dtype=like.dtype, device=like.device)
    return poison.fill_(math.nan) if like.is_floating_point() else poison.copy_(~like)


class Tunable:
    """Called like the function that defines it, in eager or in a compiled graph."""

    def __init__(self, name: str, reference: Run) -> None:
        self._name = name
        self._reference = reference
        self._signature = inspect.signature(reference)
        self._choices = {_REFERENCE: _Choice(reference, False, _code_of(reference))}
        self._winners: dict[Hashable, Run] = {}
        self._unmeasured: set[Hashable] = set()  # met only in calls that could not wait
        schema = torch.library.infer_schema(reference, mutates_args=())
        self.operation = torch.library.custom_op(name, self._run, mutates_args=(), schema=schema)
        self.operation.register_fake(reference)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.operation(*args, **kwargs)

    def choice(self, kind: Kind = "returns") -> Callable[[Function], Function]:
        """Registers a function, under its own name, that takes the same arguments.

        It "returns" the results, or "fills" the tuple that it gets as `out`, or is a
        "decomposition" into PyTorch operations, which Rabbet compiles.
        """
        if kind not in ("returns", "fills", "decomposition"):
            raise Error(f'a choice "returns", "fills" or is a "decomposition", not {kind!r}')

        def register(function: Function) -> Function:
            if function.__name__ in self._choices:
                raise Error(f"{self._name} already has a choice named {function.__name__}")
            run: Run = function
            if kind == "decomposition":
                run = torch.compile(function, backend=compile_graph, fullgraph=True)
            self._choices[function.__name__] = _Choice(run, kind == "fills", _code_of(function))
            self._winners.clear()
            return function

        return register

    def timings(self, *args: Any, **kwargs: Any) -> list[Timing]:
        """For arguments like these, the best first. It measures them unless that has been done."""
        self._unmeasured.clear()
        return self._ranked(self._in_order(args, kwargs), may_measure=True)

    def _ranked(self, arguments: Sequence[Any], may_measure: bool) -> list[Timing]:
        device = self._device_of(arguments)
        codes = [(name, choice.code) for name, choice in self._choices.items()]
        prepare = functools.partial(self._host_choices, arguments)
        return rank_choices(
            self._name,
            (codes, _describe(arguments)),
            device,
            prepare,
            warn=True,
            may_measure=may_measure,
        )

    def _in_order(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        bound = self._signature.bind(*args, **kwargs)
        bound.apply_defaults()
        return bound.args

    def _device_of(self, arguments: Sequence[Any]) -> torch.device:
        for argument in tree_leaves(arguments):
            if isinstance(argument, torch.Tensor):
                return argument.device
        raise Error(f"{self._name} takes no tensor, so there is no device to tune it on")

    def _run(self, *args: Any, **kwargs: Any) -> Any:
        arguments = self._in_order(args, kwargs)
        key = _describe(arguments)
        winner = self._winners.get(key)
        if winner is None:
            is_hurried = present_pace() is Pace.hurried
            if is_hurried and key in self._unmeasured:
                return self._reference(*arguments)
            timings = self._ranked(arguments, may_measure=not is_hurried)
            if not timings:  # nothing can be measured now, as during a capture
                if is_hurried and len(self._unmeasured) < _MOST_REMEMBERED:
                    self._unmeasured.add(key)
                return self._reference(*arguments)
            if len(self._winners) >= _MOST_REMEMBERED:
                self._winners.clear()
            best = _REFERENCE if timings[0].rejected else timings[0].name
            winner = self._winners[key] = self._runner(best, self._result_specs(arguments))
        return winner(*arguments)

    def _result_specs(self, arguments: Sequence[Any]) -> Any:
        with torch._subclasses.FakeTensorMode() as fake:
            return self._reference(*tree_map_only(torch.Tensor, fake.from_tensor, arguments))

    def _runner(self, name: str, specs: Any, allocate: Run | None = None) -> Run:
        """The choice as a function that returns its results."""
        choice = self._choices[name]

        def empty(spec: torch.Tensor) -> torch.Tensor:
            return torch.empty_strided(
                spec.shape, spec.stride(), dtype=spec.dtype, device=spec.device
            )

        def fill(*arguments: Any) -> Any:
            results = tree_map_only(torch.Tensor, allocate or empty, specs)
            choice.function(*arguments, out=results)
            return results

        return fill if choice.fills else choice.function

    def _host_choices(self, arguments: Sequence[Any]) -> list[HostChoice]:
        """Binds each choice to scratch arguments like these."""
        seeds = itertools.count()

        def stand_in(tensor: torch.Tensor) -> torch.Tensor:
            if not tensor.is_floating_point():  # it may hold indices, which must stay valid
                return copy_with_strides(tensor)
            generator = torch.Generator(tensor.device).manual_seed(next(seeds))
            return scratch.random_like(tensor, generator)

        data = tree_map_only(torch.Tensor, stand_in, arguments)
        plain = self._reference(*data)
        exact = self._reference(*tree_map_only(torch.Tensor, scratch.widened, data))
        # Memory that held a right answer must not be handed to a choice that leaves it unwritten.
        kept = []

        def check(name: str) -> None:
            copies = tree_map_only(torch.Tensor, copy_with_strides, data)
            kept.append(self._runner(name, plain, _poisoned)(*copies))
            agreement.check_untouched(copies, data)
            agreement.check_results(kept[-1], plain, exact)

        return [
            HostChoice(
                name,
                functools.partial(check, name),
                functools.partial(self._runner(name, plain), *data),
            )
            for name in self._choices
        ]


def tunable(name: str) -> Callable[[Run], Tunable]:
    """Makes an annotated function into the operation `name`, such as "mylib::conv_backward".

    The function defines the results and their strides, and is the first of the choices.
    """
    return functools.partial(Tunable, name)
