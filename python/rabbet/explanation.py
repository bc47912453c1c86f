"""`rabbet.explain`: compiles a function and reports what was decided."""

import sys
import types
from collections.abc import Callable, Sequence
from typing import Any

import torch

from rabbet import _native
from rabbet.backend import CompiledGraph, trace, translate
from rabbet.control_flow import example_arguments
from rabbet.options import parse_options
from rabbet.recorder import BoxedFunction
from rabbet.report import Report


def _fresh_entry(function: Callable[..., Any]) -> Callable[..., Any]:
    """Dynamo caches by code object, and this one is nobody else's."""

    def entry(*args: Any) -> Any:
        return function(*args)

    return types.FunctionType(entry.__code__.replace(), globals(), closure=entry.__closure__)


def _explain_bodies(compiled: CompiledGraph, total: _native.Report) -> None:
    """Adds the plans of all branches and loops, also those that this call does not reach."""
    for body, graph in compiled.bodies:
        report, _ = body.runner.explain(example_arguments(graph), body.fits_tensors)
        total.append(report)
        _explain_bodies(body, total)


def explain(
    function: Callable[..., Any],
    *args: Any,
    mode: str | None = None,
    dynamic: bool = False,
    **options: object,
) -> Report:
    """Compiles `function`, calls it once with `args`, and reports on all its graphs.

    `options` are those of `torch.compile(..., backend="rabbet")`. A target that the tensors are
    not on, such as "cuda:sm_90a" for CPU tensors, is planned and compiled but not run.
    """
    parsed = parse_options(mode, options)
    total = _native.Report()

    def compile_aten(graph: torch.fx.GraphModule) -> BoxedFunction:
        compiled = translate(graph, parsed)
        can_run: bool | None = None

        def run(arguments: list[Any]) -> Sequence[Any]:
            nonlocal can_run
            if can_run is None:
                report, can_run = compiled.runner.explain(arguments, compiled.fits_tensors)
                total.append(report)
                _explain_bodies(compiled, total)
            if can_run and compiled.fits_tensors:
                return compiled.runner(arguments)
            results: Sequence[Any] = graph(*arguments)  # the code after a graph break needs them
            return results

        return run

    def backend(module: torch.fx.GraphModule, inputs: Sequence[Any]) -> Callable[..., Any]:
        return trace(module, inputs, compile_aten, parsed)

    # A function with a graph break gains a cache entry each time that it is explained.
    unlimited = {"recompile_limit": sys.maxsize, "accumulated_recompile_limit": sys.maxsize}
    with torch._dynamo.config.patch(unlimited):
        torch.compile(_fresh_entry(function), backend=backend, dynamic=dynamic)(*args)
    return Report(total)
