"""Measures peak memory, for the benchmarks and the tests."""

import itertools
from collections.abc import Callable

import torch


def peak_bytes(run: Callable[[], object], device: str) -> int:
    """The most that a call has allocated at one time."""
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        run()
        return torch.cuda.max_memory_allocated() - before
    with torch.profiler.profile(profile_memory=True) as profile:
        run()
    events = [x for x in profile.profiler.kineto_results.events() if x.name() == "[memory]"]
    events.sort(key=lambda event: event.start_ns())
    return max(itertools.accumulate(event.nbytes() for event in events))
