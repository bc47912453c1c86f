"""The `torch.compile` back end: AOTAutograd traces, and each of its graphs is translated."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch._dynamo.utils import flatten_graph_inputs
from torch._functorch.aot_autograd import aot_module_simplified
from torch._functorch.partitioners import min_cut_rematerialization_partition

from rabbet._native import Error, Options, Runner
from rabbet.device import Device, device_of
from rabbet.options import is_for_gpu, options_on, parse_options
from rabbet.translate import Translation

BoxedFunction = Callable[[list[Any]], Sequence[Any]]  # it may empty the list


@dataclasses.dataclass(frozen=True)
class CompiledGraph:
    runner: Runner
    device: torch.device  # of its tensors
    options: Options

    @property
    def fits_tensors(self) -> bool:
        """Whether its kernels are for the device that its tensors are on."""
        return is_for_gpu(self.options) == (self.device.type == "cuda")


def translate(module: torch.fx.GraphModule, parsed: Options) -> CompiledGraph:
    device = device_of(module.graph)
    options = options_on(device, parsed)
    translation = Translation(module, device, is_for_gpu(options))
    runner = Runner(translation.graph, options, translation.frame, Device(device))
    return CompiledGraph(runner, device, options)


def trace(
    module: torch.fx.GraphModule,
    inputs: Sequence[Any],
    compile_aten: Callable[[torch.fx.GraphModule], BoxedFunction],
) -> Callable[..., Any]:
    """Hands the inference graph, or the forward and backward graphs, to `compile_aten`."""
    if any(isinstance(x, list | tuple | dict) for x in inputs):  # from compiled autograd
        return flatten_graph_inputs(
            module, inputs, functools.partial(trace, compile_aten=compile_aten)
        )

    def forward(graph: torch.fx.GraphModule, _inputs: Sequence[Any]) -> Any:
        function = compile_aten(graph)
        function._boxed_call = True  # type: ignore[attr-defined]
        return function

    # The backward graph is compiled and run later, where Dynamo may be watching.
    @torch.compiler.disable
    def backward(graph: torch.fx.GraphModule, inputs: Sequence[Any]) -> Any:
        return torch.compiler.disable(forward(graph, inputs))

    # There are no decompositions. A lowering costs far less than tracing one, and an operation
    # that it declines is then still whole for PyTorch to run.
    return aot_module_simplified(
        module,
        inputs,
        fw_compiler=forward,
        bw_compiler=backward,
        partition_fn=min_cut_rematerialization_partition,
        keep_inference_input_mutations=True,
    )


def compile_graph(
    module: torch.fx.GraphModule,
    inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, object] | None = None,
) -> Callable[..., Any]:
    """What `backend="rabbet"` names."""
    parsed = parse_options(mode, options)

    def compile_aten(graph: torch.fx.GraphModule) -> BoxedFunction:
        compiled = translate(graph, parsed)
        if not compiled.fits_tensors:
            raise Error(
                f"the target is {parsed.target} but the tensors are on {compiled.device}. Leave "
                "the target out, or use rabbet.explain to see the plan without running it"
            )
        return compiled.runner

    return trace(module, inputs, compile_aten)
