"""Shows Rabbet's plans under `TORCH_LOGS=output_code` and `TORCH_LOGS=fusion`."""

import json
import logging
from collections.abc import Callable

import torch._logging

from rabbet._native import Report

# PyTorch prints only what is logged beneath one of its own components.
_code_log = torch._logging.getArtifactLogger("torch._inductor.rabbet", "output_code")
_fusion_log = torch._logging.getArtifactLogger("torch._inductor.rabbet", "fusion")


def _is_on(log: logging.Logger) -> bool:
    return log.propagate and log.isEnabledFor(logging.DEBUG)


class PlanLog:
    """For the plans of one graph. Those for other sizes mostly repeat the first one's kernels."""

    def __init__(self) -> None:
        self._shown: set[str] = set()

    def show(self, describe: Callable[[], Report]) -> None:
        if _is_on(_fusion_log):
            _fusion_log.debug("Rabbet's plan:\n%s", describe().to_text())
        if _is_on(_code_log):
            for source in json.loads(describe().to_json())["sources"]:
                if source["text"] not in self._shown:
                    self._shown.add(source["text"])
                    _code_log.debug("Output code of %s:\n%s", source["name"], source["text"])
