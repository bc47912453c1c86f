"""`mode="reduce-overhead"`: runs an inference graph as a CUDA graph, host calls included."""

import collections
import dataclasses
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from rabbet.device import Device, device_of, may_overlap, span
from rabbet.host_call import name_of

BoxedFunction = Callable[[list[Any]], Sequence[Any]]  # it may empty the list

_MOST_RECORDINGS = 16
_MOST_SHAPES_COUNTED = 1024


def _obstacle(graph: torch.fx.Graph, device: torch.device) -> str | None:
    for node in graph.nodes:
        for value in tree_leaves(node.meta.get("val")):
            # Attention gives its random state as CPU tensors that nothing reads.
            is_read = isinstance(node.meta.get("val"), torch.Tensor) and node.users
            if is_read and (value.device != device or value.layout != torch.strided):
                return f"{name_of(node.target)} is not a dense tensor on {device}"
            if (
                isinstance(value, torch.SymInt | torch.SymFloat | torch.SymBool)
                and not value.node.has_hint()
            ):
                return f"the result of {name_of(node.target)} depends on data"
        if isinstance(node.target, torch._ops.HigherOrderOperator) and name_of(node.target) in (
            "cond",
            "while_loop",
            "with_effects",
        ):
            return f"{name_of(node.target)} has to run on the host each time"
    return None


def _memory_of(tensor: torch.Tensor) -> torch.Tensor:
    """What to copy: a tensor with broadcast axes cannot be written element by element."""
    if may_overlap(tensor.shape, tensor.stride()):
        return tensor.as_strided((span(tensor.shape, tensor.stride()),), (1,))
    return tensor


@dataclasses.dataclass
class Recording:
    graph: torch.cuda.CUDAGraph
    copies: list[torch.Tensor]  # where the moving inputs go
    results: Sequence[Any]
    input_of_result: list[int | None]  # the argument whose memory each result shares
    offsets: list[int]  # of those results, from that argument's first element


class Replayer:
    """Weights and updated inputs are used where they lie, so a new address is a new recording.

    Other inputs are copied in, and results are copied out, so they outlive the next call.
    """

    def __init__(self, run: BoxedFunction, device: torch.device, fixed: set[int]) -> None:
        self._run = run
        self._device = device
        self._fixed = sorted(fixed)
        self._moving: list[int] | None = None
        self._numbers: list[int] = []
        self._seen: set[Hashable] = set()
        self._recordings: collections.OrderedDict[Hashable, Recording] = collections.OrderedDict()
        self._evictions = 0
        self._stream = torch.cuda.Stream(device)
        self._pool = torch.cuda.graph_pool_handle()
        self._finished = torch.cuda.Event()
        self._lock = threading.Lock()

    def __call__(self, arguments: list[Any]) -> Sequence[Any]:
        with torch.cuda.device(self._device):
            # Recording costs far more than a run, so it stops if recordings are not being reused.
            if self._evictions > _MOST_RECORDINGS or torch.cuda.is_current_stream_capturing():
                return self._run(arguments)
            with self._lock:
                key = self._key(arguments)
                recording = self._recordings.get(key) or self._record_if_warm(key, arguments)
                if recording is not None:
                    self._recordings.move_to_end(key)
                    return self._replay(recording, arguments)
            return self._run(arguments)

    def _key(self, arguments: list[Any]) -> Hashable:
        if self._moving is None:
            tensors = [i for i, x in enumerate(arguments) if isinstance(x, torch.Tensor)]
            self._fixed = [i for i in self._fixed if i in tensors]
            self._moving = [i for i in tensors if i not in self._fixed]
            self._numbers = [i for i in range(len(arguments)) if i not in tensors]
        return (
            tuple([arguments[i].data_ptr() for i in self._fixed]),
            tuple([(arguments[i].shape, arguments[i].stride()) for i in self._moving]),
            tuple([arguments[i] for i in self._numbers]),
        )

    def _record_if_warm(self, key: Hashable, arguments: list[Any]) -> Recording | None:
        """The first call with a key runs plainly, which plans, tunes and warms the libraries."""
        if key not in self._seen:
            if len(self._seen) >= _MOST_SHAPES_COUNTED:
                self._seen.clear()
            self._seen.add(key)
            return None
        try:
            self._recordings[key] = self._record(arguments)
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as error:
            Device.warn(f"this graph runs without a CUDA graph, as recording failed: {error}")
            self._evictions = _MOST_RECORDINGS + 1
            return None
        if len(self._recordings) > _MOST_RECORDINGS:
            self._recordings.popitem(last=False)
            self._evictions += 1
        return self._recordings[key]

    def _record(self, arguments: list[Any]) -> Recording:
        assert self._moving is not None
        inputs = list(arguments)
        with torch.inference_mode(False):
            for i in self._moving:
                x = arguments[i]
                inputs[i] = torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device=x.device)
        graph = torch.cuda.CUDAGraph()
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            graph.capture_begin(self._pool, capture_error_mode="thread_local")
            try:
                results = self._run(list(inputs))
            finally:
                graph.capture_end()

        owners = {
            x.untyped_storage()._cdata: i
            for i, x in enumerate(inputs)
            if isinstance(x, torch.Tensor)
        }
        sources = [
            owners.get(x.untyped_storage()._cdata) if isinstance(x, torch.Tensor) else None
            for x in results
        ]
        offsets = [
            0 if i is None else x.storage_offset() - inputs[i].storage_offset()
            for x, i in zip(results, sources, strict=True)
        ]
        # A result that views an argument would keep it alive, and only its layout is needed.
        kept = [
            x if i is None else (x.shape, x.stride()) for x, i in zip(results, sources, strict=True)
        ]
        return Recording(
            graph, [_memory_of(inputs[i]) for i in self._moving], kept, sources, offsets
        )

    def _replay(self, recording: Recording, arguments: list[Any]) -> list[Any]:
        assert self._moving is not None
        stream = torch.cuda.current_stream()
        stream.wait_event(self._finished)  # the last replay may have been on another stream
        if self._moving:
            torch._foreach_copy_(recording.copies, [_memory_of(arguments[i]) for i in self._moving])
        recording.graph.replay()

        storages: dict[int, torch.UntypedStorage] = {}
        results = []
        for result, source, offset in zip(
            recording.results, recording.input_of_result, recording.offsets, strict=True
        ):
            if source is not None:
                base = arguments[source]
                result = base.as_strided(*result, base.storage_offset() + offset)
            elif isinstance(result, torch.Tensor):
                storage = result.untyped_storage()
                if storage._cdata not in storages:
                    storages[storage._cdata] = storage.clone()
                layout = result.storage_offset(), result.shape, result.stride()
                result = result.new_empty(0).set_(storages[storage._cdata], *layout)
            results.append(result)
        self._finished.record(stream)
        arguments.clear()
        return results


def replayed(run: BoxedFunction, graph: torch.fx.Graph) -> BoxedFunction:
    """`run` is the compiled `graph`. It comes back as it is where there is nothing to record."""
    device = device_of(graph)
    if device.type != "cuda":
        return run
    if obstacle := _obstacle(graph, device):
        Device.warn(f"this graph runs without a CUDA graph: {obstacle}")
        return run
    metadata = torch._guards.TracingContext.get().fw_metadata
    assert metadata is not None
    updated = [i for i, info in enumerate(metadata.input_info) if info.mutates_data]
    return Replayer(run, device, {*metadata.static_input_indices, *updated})
