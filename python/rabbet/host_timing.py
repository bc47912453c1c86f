"""Times the host calls of a graph while `explain` runs it."""

import time
from collections.abc import Callable
from typing import Any

import torch

from rabbet.host_call import HostCall, has_effects, writes_to_operands

_ROUNDS = 3
_ROUND_SECONDS = 1e-3  # long enough to hide the wait for a GPU
_MOST_RUNS_IN_ROUND = 10
_ENOUGH_SECONDS = 0.1


class HostTimer:
    def __init__(self, device: torch.device) -> None:
        self._device = device
        # In the order in which they first ran.
        self.microseconds: dict[HostCall, float | None] = {}

    def __call__(self, call: HostCall, run: Callable[[], Any]) -> Any:
        """Runs the call. A first run may prepare a library, so one without effects is repeated."""
        is_capturing = self._device.type == "cuda" and torch.cuda.is_current_stream_capturing()
        if call.steers or is_capturing:
            self.microseconds[call] = None
            return run()
        start = self._now()
        results = run()
        seconds = self._now() - start
        if not (has_effects(call.target) or writes_to_operands(call.target)):
            seconds = self._fastest(run, seconds)
        self.microseconds[call] = seconds * 1e6
        return results

    def _fastest(self, run: Callable[[], Any], fastest: float) -> float:
        for _ in range(_ROUNDS):
            runs = min(int(_ROUND_SECONDS / fastest) + 1, _MOST_RUNS_IN_ROUND)
            start = self._now()
            for _ in range(runs):
                run()
            fastest = min(fastest, (self._now() - start) / runs)
            if fastest > _ENOUGH_SECONDS:
                break
        return fastest

    def _now(self) -> float:
        if self._device.type != "cpu":
            torch.accelerator.current_stream(self._device).synchronize()
        return time.perf_counter()
