"""Prints docs/operations.md: what Rabbet lowers, and what it leaves that Inductor compiles.

With names of OpInfo entries as arguments, it prints the verdicts on those instead.
"""

import collections
import dataclasses
import functools
import operator
import random
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any
from unittest import mock

import torch
from torch._guards import detect_fake_mode
from torch._inductor import lowering as inductor
from torch._inductor.decomposition import select_decomp_table
from torch.fx import Graph, GraphModule
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from rabbet.backend import trace
from rabbet.lowering.operation import DECOMPOSITIONS, LOWERINGS
from rabbet.options import parse_options
from rabbet.translate import Translation

SAMPLES = 4
CPU = torch.device("cpu")
# Inductor's lowerings of these only lay out the operands of a call to the vendor's library.
LIBRARY_CALLS = ("convolution", "_convolution", "convolution_backward", "mkldnn_rnn_layer")

INTRODUCTION = """\
# Operations

Rabbet lowers [some ATen operations itself](#lowered-directly), and compiles any other through
PyTorch's decomposition of it. If a piece of that cannot be lowered, PyTorch runs the whole operation in
the middle of the plan, and [the report says why](pytorch.md#what-is-left-to-pytorch).

This page is the output of `python scripts/operation_coverage.py`, under PyTorch {version}.

## Compared with Inductor

The script traces {samples} seeded samples of each entry of PyTorch's OpInfo database on the CPU, in fp32 or
else the entry's first dtype, and their gradients. It generates no code. Inductor *compiles* a graph if,
after its decompositions, every node has a lowering that is neither a registered fallback nor a call to
the convolution or RNN library. A lowering that falls back for some arguments or devices counts as
compiling. An entry is *left* if Rabbet has a host call in any graph of it that Inductor compiles.
"""


@dataclasses.dataclass
class Verdict:
    """On the graphs of one entry that Inductor compiles."""

    graphs: int = 0
    reasons: set[str] = dataclasses.field(default_factory=set)  # for Rabbet's host calls in them


def traced_graphs(info: Any, sample: Any) -> list[GraphModule]:
    """The forward graph and any backward graph that Rabbet would be given."""
    leaves, spec = tree_flatten((sample.input, sample.args, sample.kwargs))
    places = [i for i, leaf in enumerate(leaves) if torch.is_tensor(leaf)]

    def call(*tensors: torch.Tensor) -> list[Any]:
        given = dict(zip(places, tensors, strict=True))
        first, args, kwargs = tree_unflatten([given.get(i, x) for i, x in enumerate(leaves)], spec)
        return tree_leaves(info.op(first, *args, **kwargs))

    graphs = []

    def keep(module: GraphModule) -> Callable[..., Any]:
        graphs.append(module)
        return lambda arguments: module(*arguments)

    graph = Graph()
    graph.output(graph.call_function(call, tuple(graph.placeholder(f"x{i}") for i in places)))
    tensors = [leaves[i] for i in places]
    try:
        with torch._functorch.config.patch(force_non_lazy_backward_lowering=True):
            trace(GraphModule({}, graph), tensors, keep, parse_options(None, {"tune": "off"}))
    except Exception:  # Dynamo would break the graph here, for either back end
        return []
    return graphs


def has_inductor_lowering(target: Any) -> bool:
    if not isinstance(target, torch._ops.OpOverload):
        return target is operator.getitem
    is_library = target.overloadpacket.__name__ in LIBRARY_CALLS
    return target in inductor.lowerings and target not in inductor.fallbacks and not is_library


def inductor_compiles(module: GraphModule) -> bool:
    values = [node.meta.get("val") for node in module.graph.nodes]
    tensors = [x for x in tree_leaves(values) if torch.is_tensor(x)]
    if not tensors or any(x.is_complex() or x.layout != torch.strided for x in tensors):
        return False
    inputs = [node.meta["val"] for node in module.graph.find_nodes(op="placeholder")]
    mode: Any = detect_fake_mode(tensors)
    with mode, mock.patch.object(mode, "allow_non_fake_inputs", True):
        pieces = make_fx(module, decomposition_table=select_decomp_table())(*inputs)
    return all(has_inductor_lowering(x.target) for x in pieces.graph.nodes if x.op == "call_function")


def samples_of(info: Any, requires_grad: bool) -> list[Any]:
    dtypes = sorted(info.supported_dtypes("cpu"), key=lambda x: (x != torch.float32, str(x)))
    if not dtypes or (requires_grad and not (info.supports_autograd and dtypes[0].is_floating_point)):
        return []
    samples = list(info.sample_inputs("cpu", dtypes[0], requires_grad=requires_grad))
    return random.Random(0).sample(samples, min(len(samples), SAMPLES))


def verdict_on(info: Any, backward: bool) -> Verdict:
    verdict = Verdict()
    for sample in samples_of(info, requires_grad=backward):
        graphs = traced_graphs(info, sample)
        for module in filter(inductor_compiles, graphs[1:] if backward else graphs):
            verdict.graphs += 1
            verdict.reasons.update(Translation(module, CPU, for_gpu=False).host_reasons)
    return verdict


def listed(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in sorted(names))


def comparison() -> Iterator[str]:
    passes = {
        title: {info.full_name: verdict_on(info, backward) for info in op_db}
        for title, backward in (("forward", False), ("backward", True))
    }
    yield "| graphs | entries that Inductor compiles | of those, left by Rabbet |\n|---|---|---|"
    for title, verdicts in passes.items():
        compiled = sum(verdict.graphs > 0 for verdict in verdicts.values())
        left = sum(bool(verdict.reasons) for verdict in verdicts.values())
        yield f"| {title} | {compiled} | {left} ({left / compiled:.1%}) |"
    for title, verdicts in passes.items():
        entries = collections.defaultdict(list)
        for name, verdict in verdicts.items():
            for reason in verdict.reasons:
                entries[reason].append(name)
        yield f"\n| left in {title} graphs | because |\n|---|---|"
        for reason, names in sorted(entries.items()):
            yield f"| {listed(names)} | {reason} |"


def lowered_directly() -> Iterator[str]:
    kinds = collections.defaultdict(set)
    for target, lowering in (LOWERINGS | DECOMPOSITIONS).items():
        function = lowering.func if isinstance(lowering, functools.partial) else lowering
        kinds[function.__module__.split(".")[-1]].add(str(target).split(".")[1])
    yield "\n## Lowered directly\n\n| kind | operations |\n|---|---|"
    for kind, names in sorted(kinds.items()):
        yield f"| {kind.replace('_', ' ')} | {listed(names)} |"


def main() -> None:
    warnings.simplefilter("ignore")
    if names := sys.argv[1:]:
        for info in (info for info in op_db if info.full_name in names):
            print(info.full_name, verdict_on(info, False), verdict_on(info, True))
        return
    print(INTRODUCTION.format(version=torch.__version__.split("+")[0], samples=SAMPLES))
    print(*comparison(), *lowered_directly(), sep="\n")


if __name__ == "__main__":
    main()
