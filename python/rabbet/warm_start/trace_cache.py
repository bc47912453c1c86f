"""Runs AOTAutograd through its cache, in which an entry holds Rabbet's translated graphs."""

import contextlib
import contextvars
import logging
import os
import stat
import uuid
from collections.abc import Iterator, Sequence
from typing import Any
from unittest import mock

import torch
from torch._dynamo import compiled_autograd
from torch._functorch._aot_autograd import autograd_cache
from torch._functorch._aot_autograd.autograd_cache import AOTAutogradCache, BypassAOTAutogradCache
from torch._inductor.output_code import OutputCode
from torch._inductor.runtime.cache_dir_utils import cache_dir
from torch.fx import GraphModule
from torch.fx.experimental.symbolic_shapes import free_symbols

from rabbet._native import Error
from rabbet.device import Device, noting_warnings
from rabbet.options import ParsedOptions
from rabbet.recorder import BoxedFunction
from rabbet.warm_start import key, pickling
from rabbet.warm_start.restarts import restarting_early, without_restarts

# Its messages show under TORCH_LOGS=torch._functorch._aot_autograd.autograd_cache.
_log = logging.getLogger(autograd_cache.__name__)

_CONFIGURATION = {
    "enable_autograd_cache": True,
    "force_autograd_cache": True,  # although the back end is not Inductor
    "bundled_autograd_cache": True,  # an entry holds its graphs, not keys of Inductor's cache
    "force_non_lazy_backward_lowering": True,  # so that the entry is saved while this holds
}

_IN_HAND = contextvars.ContextVar["TraceCache | None"]("the trace in hand", default=None)


def is_ahead_of_time() -> bool:
    """Whether `aot_compile` is calling. It needs an entry even for a graph that has no key."""
    return bool(torch._functorch.config.bypass_autograd_cache_key)


def is_trusted_cache() -> bool:
    """Entries are pickles, and by default their folder is in /tmp, where anyone may make it."""
    try:
        status = os.stat(cache_dir())
    except OSError:
        return False
    return status.st_uid in (0, os.getuid()) and not status.st_mode & stat.S_IWOTH


class _Output(OutputCode):
    """A compiled forward, backward or inference graph, as AOTAutograd's cache keeps one."""

    def __init__(self, function: BoxedFunction) -> None:
        super().__init__()
        self._function = function
        self._boxed_call = True  # wrappers copy it from the instance

    def __call__(self, inputs: Any) -> Any:
        return self._function(inputs)

    def prepare_for_serialization(self) -> None:
        """AOTAutograd calls this on a copy."""
        trace = _IN_HAND.get()
        assert trace is not None
        trace.check_can_save()
        try:
            self._saved = pickling.to_bytes(self._function)
        except Error as error:
            raise BypassAOTAutogradCache(str(error)) from error
        self._is_updated, self._warnings = list(trace.is_updated), trace.take_warnings()
        del self._function

    def post_compile(self, example_inputs: Any, constants: Any, graph_kwargs: Any) -> None:
        self._function = pickling.from_bytes(self._saved)
        del self._saved
        if (trace := _IN_HAND.get()) is not None:
            trace.is_updated[:] = self._is_updated
        for message in self._warnings:
            Device.warn(message)

    def set_triton_bundle(self, triton_bundle: Any) -> None:
        pass


def _is_enabled(parsed: ParsedOptions) -> bool:
    return (
        parsed.caches_traces
        and torch._inductor.config.fx_graph_cache
        and autograd_cache.should_use_local_autograd_cache()
        and not (
            torch._dynamo.config.compiled_autograd or compiled_autograd.in_compiled_autograd_region
        )
        and torch._guards.TracingContext.try_get() is not None
        and is_trusted_cache()
    )


@contextlib.contextmanager
def _or_uncached() -> Iterator[None]:
    """A graph whose key cannot be made, for whatever reason, is traced."""
    try:
        yield
    except Exception as reason:
        _log.info("Rabbet does not cache this trace: %s", reason)


class TraceCache:
    """For one of Dynamo's graphs. It is made before Rabbet rewrites attention and upsampling."""

    def __init__(
        self, module: GraphModule, inputs: Sequence[Any], parsed: ParsedOptions, is_wanted: bool
    ) -> None:
        self.is_updated: list[bool] = []  # for each input, whether the graph writes to it
        self._parsed = parsed
        self.is_ahead_of_time = is_wanted and is_ahead_of_time()
        self._code: object = None  # None if the graph has no key
        self._obstacle: str | None = None  # to saving what has been traced
        self._shares_storage = False
        self._warnings: list[str] = []
        if is_wanted and not self.is_ahead_of_time and _is_enabled(parsed):
            with _or_uncached():
                key.check_has_key(module, inputs)
                storages = key.storage_numbers(inputs)
                self._shares_storage = len(set(storages)) < len(storages)
                self._code = key.code_of(module)

    def output(self, function: BoxedFunction) -> BoxedFunction:
        """What a compiler returns to AOTAutograd."""
        context = torch._guards.TracingContext.try_get()
        if context is not None and (metadata := context.fw_metadata) is not None:
            self._note_obstacles(metadata)
        return _Output(function)

    def _note_obstacles(self, metadata: Any) -> None:
        if metadata.tokens:  # a loaded entry would not pass them
            self._obstacle = "an operation has effects that PyTorch orders with tokens"
        elif self.is_ahead_of_time:
            return
        elif any(x.mutates_metadata or x.mutates_storage_metadata for x in metadata.input_info):
            self._obstacle = "the graph changes the layout of an input"
        elif self._shares_storage and any(x.mutates_data for x in metadata.input_info):
            self._obstacle = "the graph updates an input, and inputs share storage"

    def check_can_save(self) -> None:
        if self._obstacle is not None:
            raise BypassAOTAutogradCache(self._obstacle)

    def take_warnings(self) -> list[str]:
        taken = self._warnings.copy()
        self._warnings.clear()
        return taken

    @contextlib.contextmanager
    def serving(self, module: GraphModule, inputs: Sequence[Any]) -> Iterator[None]:
        """Within it, AOTAutograd looks the rewritten graph up, or else saves what it traces."""
        name = uuid.uuid4().hex if self.is_ahead_of_time else None
        if self._code is not None:
            with _or_uncached():
                name = key.key_of(module, inputs, self._parsed, self._code)
        if name is None:
            yield
            return
        with contextlib.ExitStack() as stack:
            enter = stack.enter_context
            if self.is_ahead_of_time:
                enter(mock.patch.object(AOTAutogradCache, "_write_to_local_cache"))
                enter(without_restarts())
            else:
                enter(restarting_early(name))
                enter(self._with_all_guards(inputs))
            enter(mock.patch.object(autograd_cache, "autograd_cache_key", lambda *_: (name, [])))
            # Under this name PyTorch would hand the entry to Dynamo without Rabbet's own checks.
            enter(mock.patch.object(module, "_backend_id", None, create=True))
            enter(torch._functorch.config.patch(_CONFIGURATION))
            self._warnings = enter(noting_warnings())
            stack.callback(_IN_HAND.reset, _IN_HAND.set(self))
            try:
                yield
            except BypassAOTAutogradCache as reason:  # `aot_compile` makes the cache strict
                raise Error(f"this graph cannot be saved: {reason}") from None

    def _with_all_guards(self, inputs: Sequence[Any]) -> contextlib.AbstractContextManager[Any]:
        """An entry keeps its guards on the sizes that are inputs. PyTorch drops any that names
        another symbol, even one that has since turned out to equal an input."""
        context: Any = torch._guards.TracingContext.get()
        environment = context.fake_mode.shape_env
        dynamos_count = len(environment.guards)
        sizes = [x for x in inputs if isinstance(x, torch.SymInt)]

        def all_guards(symbols: Sequence[torch.SymInt]) -> list[Any]:
            known = {x.node.expr for x in symbols}
            if not known.issuperset(free_symbols(sizes)):
                self._obstacle = "a size that varies is no input of the graph"
            kept = []
            for position, guard in enumerate(environment.guards):
                if known.issuperset(environment.replace(guard.expr).free_symbols):
                    kept.append(guard)
                elif position >= dynamos_count:
                    self._obstacle = f"tracing assumed {guard.expr}, which an entry cannot check"
            if not floats.isdisjoint(environment.replacements):
                self._obstacle = "tracing fixed the value of a float"
            return kept

        floats = {s for s in environment.var_to_range if not s.is_integer}
        floats -= environment.replacements.keys()
        return mock.patch.object(environment, "get_pruned_guards", all_guards)
