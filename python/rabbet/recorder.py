"""Records the GPU's work as CUDA graphs. `replay.py` decides what to record, and when."""

import contextlib
import gc
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol

import torch

from rabbet.device import Device

BoxedFunction = Callable[[list[Any]], Sequence[Any]]  # it may empty the list


class Replayable(Protocol):
    """It keeps the memory of its pool allocated."""

    def replay(self) -> None: ...


class Recorder:
    """A replay may overwrite any memory of its pool that was free while it was recorded."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._stream = torch.cuda.Stream(device)
        self._last_stream: torch.cuda.Stream | None = None
        # Unlike `torch.empty` it never fills the memory, which a replay would do again.
        self.allocate = Device(device).allocate

    def __reduce__(self) -> tuple[Any, ...]:
        return Recorder, (self.device,)

    def new_pool(self) -> Any:
        return torch.cuda.graph_pool_handle()

    def is_recording(self) -> bool:
        """Whether the caller is capturing a CUDA graph of its own."""
        with torch.cuda.device(self.device):
            return torch.cuda.is_current_stream_capturing()

    def record(
        self, pool: Any, make_inputs: Callable[[], list[Any]], run: BoxedFunction
    ) -> tuple[Replayable, list[Any], Sequence[Any]]:
        """The graph of `run`, with its inputs and results. Both functions allocate in the pool."""
        graph = torch.cuda.CUDAGraph()
        torch.cuda.empty_cache()  # a pool cannot use that memory, nor free it during a capture
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream), _without_collection():
            graph.capture_begin(pool, capture_error_mode="thread_local")
            try:
                inputs = make_inputs()
                results = run(list(inputs))
            finally:
                graph.capture_end()
        return graph, inputs, results

    @contextlib.contextmanager
    def in_order(self) -> Iterator[None]:
        """Its work follows all that was queued on the stream of its last use, such as a backward
        pass that reads a pool."""
        with torch.cuda.device(self.device):
            stream = torch.cuda.current_stream()
            if self._last_stream is not None and self._last_stream != stream:
                stream.wait_stream(self._last_stream)
            self._last_stream = stream
            yield


@contextlib.contextmanager
def _without_collection() -> Iterator[None]:
    """Destroying a CUDA graph spoils the capture of another."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def recorder_for(device: torch.device) -> Recorder | None:
    return Recorder(device) if device.type == "cuda" else None
