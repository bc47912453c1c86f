"""The kernels and tuning results that are kept from one process to the next."""

import os
import pathlib
from typing import NamedTuple

from rabbet import _native


class Summary(NamedTuple):
    folder: pathlib.Path
    kernels: int
    kernel_bytes: int
    tunings: int


def show() -> Summary:
    """Where the cache is and how much it holds."""
    return Summary(*_native.cache_summary())


def export_tunings(file: str | os.PathLike[str]) -> int:
    """Writes the tuning results, and no code, to a file. Returns how many there are."""
    return _native.export_tunings(file)


def import_tunings(file: str | os.PathLike[str]) -> int:
    """Adds the results in an exported file, and returns how many it has."""
    return _native.import_tunings(file)


def clear() -> None:
    """Removes all kernels and tuning results. Functions already compiled go on working."""
    _native.clear_cache()
