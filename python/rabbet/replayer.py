"""Chooses for each call of a graph whether to run it, record it or replay it."""

import collections
import dataclasses
import threading
from collections.abc import Collection, Hashable, Sequence
from typing import Any

import torch

from rabbet import _native
from rabbet.compiled_graph import WATCHER
from rabbet.device import Device
from rabbet.recorder import BoxedFunction, Recorder
from rabbet.recording import Recording
from rabbet.runner import new_plans_on_this_thread

_MOST_RECORDINGS = 256  # the blocks of a model may share a graph, and each has its own weights
_MOST_UNUSED = 128  # recording costs far more than a run, so it pauses while it does not pay
_MOST_KEYS_COUNTED = 1024


@dataclasses.dataclass(frozen=True)
class Roles:
    """What a graph's arguments and results are, by position."""

    fixed: Collection[int]  # arguments that are used where they lie; a new address is a new key
    first_saved: int | None = None  # results from here on are only for the backward pass
    is_guarded: bool = True  # Dynamo checks the layouts of the fixed arguments
    # Random states that a recording reads on the GPU, and a plain run on the CPU.
    seeds: Collection[int] = ()


@dataclasses.dataclass(eq=False)
class _Pool:
    """Memory that recordings take turns with. It serves one forward pass at a time."""

    handle: Any
    recordings: dict[Hashable, Recording] = dataclasses.field(default_factory=dict)
    last_replayed: Recording | None = None

    def is_free(self) -> bool:
        if self.last_replayed is not None and not self.last_replayed.is_lent():
            self.last_replayed = None
        return self.last_replayed is None


def _hooks_take_saved_tensors() -> bool:
    """They are there to free that memory, and may read it on a stream of their own."""
    return torch._C._autograd._top_saved_tensors_default_hooks(True) is not None


def run_plainly(run: BoxedFunction, roles: Roles, arguments: list[Any]) -> Sequence[Any]:
    for position in roles.seeds:
        arguments[position] = arguments[position].cpu()
    return run(arguments)


class Replayer:
    def __init__(self, run: BoxedFunction, recorder: Recorder, roles: Roles) -> None:
        self._run = run
        self._recorder = recorder
        self._roles = roles
        self._fixed: list[int] = []
        self._moving: list[int] = []
        self._laid_out: list[int] | None = None
        self._numbers: list[int] = []
        self._seen: dict[Hashable, int] = {}  # with `plans_replaced` at their last plain run
        self._pools: list[_Pool] = []
        # Every recording, the least recently used first, and whether it has served a second call.
        self._is_reused: collections.OrderedDict[tuple[_Pool, Hashable], bool]
        self._is_reused = collections.OrderedDict()
        self._unused = 0
        self._has_failed = False
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        """Recordings stay behind."""
        return Replayer, (self._run, self._recorder, self._roles)

    def __call__(self, arguments: list[Any]) -> Sequence[Any]:
        if not self._may_replay():
            return run_plainly(self._run, self._roles, arguments)
        _native.note_call()
        with self._lock, self._recorder.in_order():
            key = self._key(arguments)
            if not self._may_be_outdated(key) and (
                pool := self._recorded(key) or self._record_if_warm(key, arguments)
            ):
                pool.last_replayed = pool.recordings[key]
                return pool.last_replayed.replay(arguments)
        return self._run_plainly(key, arguments)

    def _may_be_outdated(self, key: Hashable) -> bool:
        """Whether its sizes vary, and some stand-in has given way since its last plain run."""
        replaced = _native.plans_replaced()
        if not self._numbers or self._seen.get(key, replaced) == replaced:
            return False
        self._seen[key] = replaced
        return True

    def _run_plainly(self, key: Hashable, arguments: list[Any]) -> Sequence[Any]:
        """If that takes a new plan, the key's recordings hold an old one."""
        plans = new_plans_on_this_thread()
        try:
            results = run_plainly(self._run, self._roles, arguments)
        except _native.NoKernelsYet:
            self._seen.pop(key, None)  # nothing has been warmed
            raise
        if new_plans_on_this_thread() != plans:
            with self._lock:
                for pool in [pool for pool in self._pools if key in pool.recordings]:
                    self._unused -= not self._is_reused.pop((pool, key))
                    self._drop(pool, key)
        return results

    def _may_replay(self) -> bool:
        is_hooked = self._roles.first_saved is not None and _hooks_take_saved_tensors()
        is_watched = WATCHER.get() is not None
        return not (self._has_failed or is_hooked or is_watched or self._recorder.is_recording())

    def _key(self, arguments: list[Any]) -> Hashable:
        if self._laid_out is None:
            tensors = {i for i, x in enumerate(arguments) if isinstance(x, torch.Tensor)}
            self._fixed = sorted(tensors.intersection(self._roles.fixed))
            self._moving = sorted(tensors.difference(self._roles.fixed))
            self._laid_out = self._moving if self._roles.is_guarded else sorted(tensors)
            self._numbers = [i for i in range(len(arguments)) if i not in tensors]
        return (
            tuple([arguments[i].data_ptr() for i in self._fixed]),
            tuple([(arguments[i].shape, arguments[i].stride()) for i in self._laid_out]),
            tuple([arguments[i] for i in self._numbers]),
        )

    def _recorded(self, key: Hashable) -> _Pool | None:
        pool = next((x for x in self._pools if key in x.recordings and x.is_free()), None)
        if pool is not None:
            self._unused -= not self._is_reused.pop((pool, key))
            self._is_reused[pool, key] = True
        return pool

    def _record_if_warm(self, key: Hashable, arguments: list[Any]) -> _Pool | None:
        """The first call with a key runs plainly, which plans, tunes and warms the libraries."""
        if key not in self._seen:
            if len(self._seen) >= _MOST_KEYS_COUNTED:
                self._seen.clear()
            self._seen[key] = _native.plans_replaced()
            return None
        if self._unused >= _MOST_UNUSED:
            return None
        pool = next((x for x in self._pools if x.is_free()), None)
        pool = pool or _Pool(self._recorder.new_pool())
        try:
            pool.recordings[key] = self._record(pool, arguments)
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as error:
            Device.warn(f"this graph runs without a CUDA graph, as recording failed: {error}")
            self._has_failed = True
            return None
        if pool not in self._pools:
            self._pools.append(pool)
        self._is_reused[pool, key] = False
        self._unused += 1
        if len(self._is_reused) > _MOST_RECORDINGS:
            oldest, _ = self._is_reused.popitem(last=False)
            self._drop(*oldest)
        return pool

    def _record(self, pool: _Pool, arguments: list[Any]) -> Recording:
        if any(arguments[i].device != self._recorder.device for i in self._fixed):
            raise RuntimeError(f"an input is not on {self._recorder.device}")
        first_saved = self._roles.first_saved
        return Recording(
            self._recorder, pool.handle, self._run, arguments, self._moving, first_saved
        )

    def _drop(self, pool: _Pool, key: Hashable) -> None:
        del pool.recordings[key]
        if not pool.recordings:
            self._pools.remove(pool)
