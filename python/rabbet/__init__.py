"""Rabbet, a tensor compiler behind `torch.compile(model, backend="rabbet")`."""

# First, so that the native module shares the C++ runtime that PyTorch brings.
import torch  # noqa: F401

from rabbet import cache
from rabbet._native import Error, InternalError, OutOfRangeError
from rabbet.custom import Tunable, tunable
from rabbet.explanation import explain
from rabbet.exporting import export
from rabbet.package import Package, load
from rabbet.report import Report
from rabbet.tuning_ahead import finish_tuning, tune

__all__ = [
    "Error",
    "InternalError",
    "OutOfRangeError",
    "Package",
    "Report",
    "Tunable",
    "cache",
    "explain",
    "export",
    "finish_tuning",
    "load",
    "tunable",
    "tune",
]
