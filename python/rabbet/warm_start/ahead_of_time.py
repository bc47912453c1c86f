"""`torch.compile(...).aot_compile`: a compiled call that can be saved with its kernels."""

import pickle
from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch._dynamo.aot_compile_types import BundledAOTAutogradSerializableCallable as Bundled
from torch._dynamo.aot_compile_types import SerializableCallable
from torch._subclasses.fake_tensor import unset_fake_temporarily

from rabbet import _native
from rabbet.compiled_graph import CompiledGraph
from rabbet.device import Device
from rabbet.forward_ad import keep_tangents
from rabbet.lowering.convolution import uses_tf32
from rabbet.sharing import Sharing, guard_sharing


def plan_ahead(compiled: CompiledGraph) -> None:
    """Compiles and tunes the kernels for the traced sizes, which a first call would do."""
    for graph in (compiled, *compiled.all_bodies()):
        try:
            with unset_fake_temporarily():
                graph.runner.explain(graph.arguments.examples(), True)
        except torch.OutOfMemoryError:
            Device.warn("there is no memory to plan a graph ahead, so its first call will do that")


def _refuse(*_arguments: Any) -> NoReturn:
    raise _native.Error("this call needs the uncompiled graph, which a saved function lacks")


class SavableCall(SerializableCallable):
    """AOTAutograd's function, under the checks that Rabbet makes of each call."""

    def __init__(
        self, compiled: Any, uncompiled: Callable[..., Any], sharing: Sharing | None, has_tf32: bool
    ) -> None:
        if compiled.serialize is None:
            raise _native.Error("aot_compile needs PyTorch's caches, but they are disabled")
        self._compiled = compiled
        self._sharing = sharing
        self._has_tf32 = has_tf32  # in convolutions, whose setting Dynamo's saved guards leave out
        self._call = keep_tangents(guard_sharing(compiled, uncompiled, sharing), uncompiled)

    def __call__(self, *args: Any) -> Any:
        if self._has_tf32 and not all(uses_tf32()):
            raise _native.Error(
                "the function's fp32 convolutions were compiled while TF32 was allowed. Allow it "
                "in torch.backends.cudnn again, or compile and save the function anew"
            )
        return self._call(*args)

    @classmethod
    def serialize_compile_artifacts(cls, fn: "SavableCall") -> bytes:
        graphs = Bundled.serialize_compile_artifacts(Bundled(fn._compiled))
        return pickle.dumps((graphs, (fn._sharing, fn._has_tf32), _native.pack_used_cache()))

    @classmethod
    def deserialize_compile_artifacts(cls, data: bytes) -> "SavableCall":
        graphs, assumptions, kernels = pickle.loads(data)
        compiled = Bundled.deserialize_compile_artifacts(graphs).compiled_fn
        try:
            _native.unpack_cache(kernels)
        except _native.Error as error:
            Device.warn(f"the saved function's kernels are not used: {error}")
        return cls(compiled, _refuse, *assumptions)
