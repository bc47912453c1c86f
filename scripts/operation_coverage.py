"""Prints docs/operations.md: what Rabbet lowers, and what it leaves that Inductor compiles.

With names of OpInfo entries as arguments, it prints the verdicts on those instead.
"""

import collections
import dataclasses
import functools
import random
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._inductor import ir
from torch._inductor.decomposition import select_decomp_table
from torch._inductor.exc import LoweringException
from torch._inductor.fx_passes.replace_random import replace_random_passes
from torch._inductor.graph import GraphLowering
from torch._inductor.virtualized import V
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx import Graph, GraphModule
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode, ShapeEnv
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from rabbet.backend import trace, translate
from rabbet.lowering import LOWERINGS
from rabbet.lowering.complex_arithmetic import FORMULAS
from rabbet.options import parse_options

aten = torch.ops.aten

SAMPLES = 4
OPTIONS = parse_options(None, {"tune": "off"})
# Inductor calls the library for these, but they count as compiled.
PRODUCTS = (aten.mm.out, aten.bmm.out, aten.addmm.out, aten.baddbmm.out)

INTRODUCTION = """\
# Operations

Rabbet lowers [some ATen operations itself](#lowered-directly), and compiles any other through
PyTorch's decomposition of it. If a piece of that cannot be lowered, PyTorch runs the whole
operation in the middle of the plan, and [the report says why](pytorch.md#what-is-left-to-pytorch).

This page is the output of `python scripts/operation_coverage.py`, under PyTorch {version}.

## Compared with Inductor

The script traces up to {samples} seeded samples of each entry of PyTorch's OpInfo database, and
their gradients, on the CPU in fp32 or else another dtype that the entry takes. Both compilers lower
each graph, and neither generates code.

Inductor *compiles* a graph if it lowers it with no call to ATen or a library, other than for a
matrix product. That includes random draws, for which it has a generator of its own. An entry is
*left* if Rabbet has a host call in any graph of it that Inductor compiles.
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
            trace(GraphModule({}, graph), tensors, keep, OPTIONS)
    except Exception:  # Dynamo would break the graph here, for either back end
        return []
    return graphs


def lowered_by_inductor(module: GraphModule) -> list[ir.Operation]:
    """The steps that Inductor would schedule for the graph."""
    inputs = [node.meta["val"] for node in module.graph.find_nodes(op="placeholder")]
    mode = FakeTensorMode(shape_env=ShapeEnv(), allow_non_fake_inputs=True)
    with mode, V.set_fake_mode(mode), enable_python_dispatcher(), torch.no_grad():
        inputs = [
            torch.empty_strided(
                (x.untyped_storage().nbytes() // x.itemsize,), (1,), dtype=x.dtype
            ).as_strided(x.shape, x.stride(), x.storage_offset())
            for x in inputs
        ]
        pieces = make_fx(module, decomposition_table=select_decomp_table())(*inputs)
        replace_random_passes(pieces)
        graph = GraphLowering(pieces, inputs, shape_env=mode.shape_env, is_inference=True)
        with V.set_graph_handler(graph), V.set_extern_kernel_nodes([]):
            graph.run(*inputs)
    return graph.operations


def is_host_call(step: ir.Operation) -> bool:
    is_own = isinstance(step, ir.RandomSeeds | ir.MultiOutput | ir.AssertScalar)
    return isinstance(step, ir.ExternKernel) and not is_own and step.op_overload not in PRODUCTS


def inductor_compiles(module: GraphModule) -> bool:
    values = [node.meta.get("val") for node in module.graph.nodes]
    tensors = [x for x in tree_leaves(values) if torch.is_tensor(x)]
    if not tensors or any(x.is_complex() or x.layout != torch.strided for x in tensors):
        return False
    try:
        return not any(map(is_host_call, lowered_by_inductor(module)))
    except (GuardOnDataDependentSymNode, LoweringException):
        return False


def samples_of(info: Any, requires_grad: bool) -> list[Any]:
    dtypes = sorted(info.supported_dtypes("cpu"), key=lambda x: (x != torch.float32, str(x)))
    if not dtypes or (
        requires_grad and not (info.supports_autograd and dtypes[0].is_floating_point)
    ):
        return []
    torch.manual_seed(0)
    samples = list(info.sample_inputs_func(info, "cpu", dtypes[0], requires_grad))
    return random.Random(0).sample(samples, min(len(samples), SAMPLES))


def verdict_on(info: Any, backward: bool) -> Verdict:
    verdict = Verdict()
    for sample in samples_of(info, requires_grad=backward):
        graphs = traced_graphs(info, sample)
        for module in filter(inductor_compiles, graphs[1:] if backward else graphs):
            verdict.graphs += 1
            verdict.reasons.update(translate(module, OPTIONS).host_reasons)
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
    for target, lowering in [*LOWERINGS.items(), *FORMULAS.items()]:
        if isinstance(target, torch._ops.OpOverload):
            function = lowering.func if isinstance(lowering, functools.partial) else lowering
            kinds[function.__module__.split(".")[-1]].add(target.overloadpacket.__name__)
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
