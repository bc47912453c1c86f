"""Runs one of PyTorch's own operator samples under Rabbet, and compares it with eager."""

import functools

import torch
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from comparison import UNTUNED, assert_same, compiled, duplicate, observe
from rabbet.backend import trace, translate
from rabbet.options import parse_options

# Eager rounds after each step of a 16-bit formula.
TOLERANCES = {
    torch.bfloat16: {"atol": 6e-2, "rtol": 3e-2},
    torch.float32: {"atol": 1e-4, "rtol": 1e-4},
}
SEED = 42  # the one that the database's random entries set for themselves


class Untraceable(Exception):
    """AOTAutograd needs Dynamo to break the graph, or to name a size that depends on data."""


def eager(function, tensors):
    torch.manual_seed(SEED)
    return function(*tensors)


def through_dynamo(function, tensors):
    """Compiles the operation alone, as tracing how its arguments are put together takes longer."""
    torch._dynamo.reset_code_caches()
    operation = function.keywords["operation"]
    run = compiled(
        lambda *args, **kwargs: operation(*args, **kwargs), dynamic=False, fullgraph=False
    )
    return eager(functools.partial(function, operation=run), tensors)


def traced(compile_aten, function, tensors):
    """As the back end runs a graph of one call. Dynamo would take most of the time."""
    graph = torch.fx.Graph()
    structure, began = [], []

    def flat(*arguments):
        leaves, spec = tree_flatten(function(*arguments))
        structure[:] = [spec]
        return leaves

    def compile_graph(module):
        began.append(True)
        return compile_aten(module)

    graph.output(
        graph.call_function(flat, tuple(graph.placeholder(f"x{i}") for i in range(len(tensors))))
    )
    try:
        run = trace(
            torch.fx.GraphModule({}, graph), tensors, compile_graph, parse_options(None, UNTUNED)
        )
    except Exception as error:
        if began:
            raise
        raise Untraceable from error
    return tree_unflatten(eager(run, tensors), structure[0])


def in_rabbet(host_reasons, module):
    """Appends the reason for each host call to `host_reasons`."""
    graph = translate(module, parse_options(None, UNTUNED))
    host_reasons.extend(graph.host_reasons)
    return graph.runner


def in_pytorch(module):
    return lambda arguments: module(*arguments)


def call_of(info, sample):
    """The sample as a function of tensors, and copies of those, as some samples write to them."""
    leaves, spec = tree_flatten((sample.input, sample.args, sample.kwargs))
    places = [i for i, leaf in enumerate(leaves) if torch.is_tensor(leaf)]
    # One entry wraps its operation in a function that cannot be traced.
    operation = torch.empty_strided if info.name == "empty_strided" else info.op

    def function(*tensors, operation):
        given = dict(zip(places, tensors, strict=True))
        first, args, kwargs = tree_unflatten([given.get(i, x) for i, x in enumerate(leaves)], spec)
        return operation(first, *args, **kwargs)

    copies = duplicate([leaves[i].detach() for i in places])
    return functools.partial(function, operation=operation), [
        x.requires_grad_(leaves[i].requires_grad) for x, i in zip(copies, places, strict=True)
    ]


def results(run, info, sample):
    function, tensors = call_of(info, sample)
    result = run(function, tensors)
    if "empty" in info.name:
        result.untyped_storage().fill_(0)
    return observe(lambda *_: result, tensors)


def gradients(run, info, sample, weight_dtype=torch.float32):
    function, tensors = call_of(info, sample)
    result = sample.output_process_fn_grad(run(function, tensors))
    outputs = [x for x in tree_leaves(result) if torch.is_tensor(x) and x.requires_grad]
    weights = [
        torch.linspace(-1, 2, x.numel()).to(weight_dtype).to(x).view(x.shape) for x in outputs
    ]
    leaves = [tensor for tensor in tensors if tensor.requires_grad]
    found = torch.autograd.grad(outputs, leaves, weights, materialize_grads=True)
    # A gradient's strides are not promised.
    return observe(
        lambda: [t.detach().to_dense().flatten().clone() for t in (*outputs, *found)], []
    )


def bfloat16_gradients(run, info, sample):
    """The float64 run must weigh the outputs by the same, rounded, numbers."""
    return gradients(run, info, sample, torch.bfloat16)


def in_float64(x):
    if not (torch.is_tensor(x) and x.is_floating_point()):
        return x
    return x.detach().double().requires_grad_(x.requires_grad)


def with_stable_ties(want, info, sample):
    """Eager leaves open which of equal elements these pick. Rabbet promises a stable sort's."""
    if info.name not in ("topk", "kthvalue") or sample.input.dim() == 0:
        return want

    def topk(k, dim=-1, largest=True, _sorted=True):
        return sample.input.argsort(dim=dim, descending=largest, stable=True).narrow(dim, 0, k)

    def kthvalue(k, dim=-1, _keepdim=False):
        return sample.input.argsort(dim=dim, stable=True).narrow(dim, k - 1, 1)

    values, indices, *inputs = want["values"]
    stable = (topk if info.name == "topk" else kthvalue)(*sample.args, **sample.kwargs)
    return want | {"values": [values, stable.reshape(indices.shape), *inputs]}


def agree(got, want, dtype):
    try:
        assert_same(got, want, **TOLERANCES.get(dtype, {}))
    except (AssertionError, TypeError):
        return False
    return True


def exact_outcome(outcome, info, sample, want):
    """Eager's, with the values of a float64 run."""
    try:
        values = outcome(eager, info, sample.transform(in_float64))["values"]
    except RuntimeError:
        return want
    pairs = zip(values, want["values"], strict=True)
    return want | {"values": [x.to(y.dtype) if torch.is_tensor(x) else x for x, y in pairs]}


def check(outcome, info, sample, dtype):
    """Raises if Rabbet is wrong, and otherwise says in a word how the sample ran."""
    try:
        want = outcome(eager, info, sample)
    except (RuntimeError, TypeError, ValueError, AssertionError):
        return "refused"  # by eager
    if outcome is results:
        want = with_stable_ties(want, info, sample)
    host_reasons = []
    run = functools.partial(traced, functools.partial(in_rabbet, host_reasons))
    try:
        got = outcome(run, info, sample)
    except Untraceable:
        return check_through_dynamo(outcome, info, sample, dtype, want)
    if not (
        agree(got, want, dtype) or agree(got, exact_outcome(outcome, info, sample, want), dtype)
    ):
        # PyTorch's tracing may itself depart from eager, before any back end sees the graph.
        theirs = outcome(functools.partial(traced, in_pytorch), info, sample)
        assert_same(
            got, want if agree(theirs, want, dtype) else theirs, **TOLERANCES.get(dtype, {})
        )
        return "mistraced"
    return "host" if host_reasons else "compiled"


def check_through_dynamo(outcome, info, sample, dtype, want):
    try:
        got = outcome(through_dynamo, info, sample)
    except torch._dynamo.exc.TorchRuntimeError:
        return "untraceable"
    assert_same(got, want, **TOLERANCES.get(dtype, {}))
    return "host"
