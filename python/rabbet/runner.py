"""The native runner of one translated graph, which pickles as what it was made from."""

import functools
import threading
from collections.abc import Callable
from typing import Any

import torch

from rabbet import _native
from rabbet.device import Device
from rabbet.frame import FrameLayout
from rabbet.plan_logs import PlanLog
from rabbet.tuning_ahead import track
from rabbet.warm_start import note_new_plan

_THREAD = threading.local()


def new_plans_on_this_thread() -> int:
    """How often a call has taken a plan that its graph had not run before."""
    return getattr(_THREAD, "new_plans", 0)


def _announce_plan(log: PlanLog, describe: Callable[[], _native.Report]) -> None:
    _THREAD.new_plans = new_plans_on_this_thread() + 1
    log.show(describe)
    note_new_plan()


class Runner(_native.Runner):
    def __init__(
        self,
        graph: _native.Graph,
        options: _native.Options,
        frame: FrameLayout,
        device: torch.device,
    ) -> None:
        on_plan = functools.partial(_announce_plan, PlanLog())
        super().__init__(graph, options, frame, Device(device), on_plan)
        self._parts = graph, options, frame, device
        track(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return Runner, self._parts
