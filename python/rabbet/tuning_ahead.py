"""`rabbet.tune` and `rabbet.finish_tuning`: tuning that no later call has to go without."""

import itertools
import operator
import threading
import weakref
from collections.abc import Callable, Iterable

from rabbet import _native
from rabbet._native import Error, Pace

_RUNNERS = weakref.WeakSet[_native.Runner]()
_RUNNERS_LOCK = threading.Lock()


def track(runner: _native.Runner) -> None:
    """Lets `finish_tuning` find it for as long as it lives."""
    with _RUNNERS_LOCK:
        _RUNNERS.add(runner)


def finish_tuning() -> None:
    """Does now what calls so far have left to the background. Their plans then stay as they are."""
    with _RUNNERS_LOCK:
        runners = list(_RUNNERS)
    for runner in runners:
        runner.finish_tuning()


def _bucket_ends(name: str, sizes: Iterable[int]) -> list[int]:
    """The largest and the smallest size of each bucket, in falling order.

    A product of sizes spans two buckets where each size spans one, and these reach both. In a whole
    bucket one of them is aligned and the other odd.
    """
    try:
        ordered = sorted(set(map(operator.index, sizes)), reverse=True)
    except TypeError:
        raise Error(f"{name} cannot be {sizes!r}; use a range or a list of integers") from None
    if not ordered or ordered[-1] < 0:
        raise Error(f"{name} needs at least one size, and none below 0")
    buckets = (list(run) for _, run in itertools.groupby(ordered, lambda n: (n - 1).bit_length()))
    return list(dict.fromkeys(end for bucket in buckets for end in (bucket[0], bucket[-1])))


def tune(call: Callable[..., object], /, **sizes: Iterable[int]) -> None:
    """Compiles and tunes for ranges of sizes, and stores the results in the cache.

    `call` takes one size of each range as a keyword, and calls compiled functions on inputs of
    those sizes. It is called for the ends of each bucket, the largest first.
    """
    if not callable(call):
        raise Error(f"rabbet.tune takes a function of the sizes, not {type(call).__name__}")
    ends = [_bucket_ends(name, values) for name, values in sizes.items()]

    def call_at_each() -> None:
        for values in itertools.product(*ends):
            call(**dict(zip(sizes, values, strict=True)))
            finish_tuning()  # autograd's own thread is not patient

    _native.call_at(Pace.patient, call_at_each)
