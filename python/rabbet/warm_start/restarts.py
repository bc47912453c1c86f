"""Remembers the traces that end with Dynamo starting again.

With dynamic shapes Dynamo first takes each Python float, such as a norm's epsilon, for one that
may change. Only after a whole trace does AOTAutograd find those that must be fixed, and ask for
another. Its cache keeps nothing of that first trace.
"""

import contextlib
import json
import pathlib
from collections.abc import Iterator

from torch._dynamo.exc import TensorifyScalarRestartAnalysis
from torch._dynamo.symbolic_convert import TensorifyState
from torch._inductor.codecache import write_atomic
from torch._inductor.runtime.cache_dir_utils import cache_dir
from torch.compiler._cache import CacheArtifactManager

_FOLDER = "rabbet-restarts"  # in PyTorch's cache


def _recalled(place: str) -> set[str]:
    try:
        return set(map(str, json.loads(pathlib.Path(cache_dir(), place).read_bytes())))
    except (OSError, ValueError, TypeError):
        return set()


@contextlib.contextmanager
def restarting_early(key: str) -> Iterator[None]:
    """Around the trace that has this key. Dynamo guards the floats that it is told to fix."""
    place = f"{_FOLDER}/{key}"
    fixed_before = set(TensorifyState.force_specializations)
    if names := _recalled(place) - fixed_before:
        for name in names:
            TensorifyState.specialize(name)
        CacheArtifactManager.record_artifact("autotune", place, sorted(names))
        raise TensorifyScalarRestartAnalysis
    try:
        yield
    except TensorifyScalarRestartAnalysis:
        newly_fixed = sorted(TensorifyState.force_specializations - fixed_before)
        CacheArtifactManager.record_artifact("autotune", place, newly_fixed)
        with contextlib.suppress(OSError):
            write_atomic(f"{cache_dir()}/{place}", json.dumps(newly_fixed), make_dirs=True)
        raise
