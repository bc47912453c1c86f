"""Adds kernels and tuning results to `torch.compiler.save_cache_artifacts`.

They travel as a file of the kind that Inductor's autotuner keeps, since PyTorch refuses a whole
set of artifacts if it has a kind whose package is not imported yet.
"""

import os
import pathlib
import uuid

from torch._inductor.runtime.cache_dir_utils import cache_dir
from torch.compiler._cache import CacheArtifact, CacheArtifactManager

from rabbet import _native
from rabbet.device import Device
from rabbet.tuning_ahead import finish_tuning
from rabbet.warm_start.trace_cache import is_trusted_cache

_FOLDER = "rabbet-packs"  # in PyTorch's cache
_KIND = "autotune"


class _Pack(CacheArtifact):
    """All that this process has used of Rabbet's cache, gathered only when it is saved."""

    def __init__(self) -> None:
        object.__setattr__(self, "key", os.path.join(_FOLDER, f"{uuid.uuid4().hex}.pack"))

    @property
    def content(self) -> bytes:
        try:
            finish_tuning()
        except _native.Error as error:
            Device.warn(f"some shapes are saved without their tuning: {error}")
        return _native.pack_used_cache()

    def populate_cache(self) -> None:
        _native.unpack_cache(self.content)

    @staticmethod
    def type() -> str:
        return _KIND


def note_new_plan() -> None:
    waiting = CacheArtifactManager._new_cache_artifacts[_KIND]
    if not any(isinstance(artifact, _Pack) for artifact in waiting):
        waiting.append(_Pack())


def unpack_loaded_artifacts() -> None:
    """Moves what `load_cache_artifacts` has left in PyTorch's cache into Rabbet's."""
    if not is_trusted_cache():
        return
    for file in pathlib.Path(cache_dir(), _FOLDER).glob("*.pack"):
        try:
            _native.unpack_cache(file.read_bytes())
            file.unlink()
        except _native.Error as error:
            Device.warn(f"the kernels in {file} are not used: {error}")
        except OSError:
            continue  # another process has taken it, or the folder is read-only
