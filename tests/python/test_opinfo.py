"""PyTorch's own operator samples. A seeded slice runs by default, and all with --all-samples."""

import random

import pytest
import torch
from torch.utils._pytree import tree_flatten, tree_unflatten

import rabbet
from comparison import assert_same, compiled, observe
from opinfo_names import NAMES

pytest.importorskip("expecttest", reason="PyTorch's test database imports it")

DTYPES = [torch.float32, torch.bfloat16, torch.int64, torch.bool]
SLICE, SAMPLES_IN_SLICE = 30, 2
# Eager rounds after each step of a 16-bit formula.
TOLERANCES = {
    torch.bfloat16: {"atol": 6e-2, "rtol": 3e-2},
    torch.float32: {"atol": 1e-4, "rtol": 1e-4},
}


def pytest_generate_tests(metafunc):
    pairs = [(name, dtype) for name in NAMES for dtype in DTYPES]
    if not metafunc.config.getoption("--all-samples"):
        pairs = random.Random(0).sample(pairs, SLICE)
    metafunc.parametrize(("name", "dtype"), pairs, ids=str)


def check(info, sample, dtype):
    """Returns whether Rabbet compiled all of it. What it declines must be right as well."""
    leaves, structure = tree_flatten((sample.input, sample.args, sample.kwargs))
    places = [i for i, leaf in enumerate(leaves) if torch.is_tensor(leaf)]

    def f(*tensors):
        filled = list(leaves)
        for place, tensor in zip(places, tensors, strict=True):
            filled[place] = tensor
        first, args, kwargs = tree_unflatten(filled, structure)
        return info.op(first, *args, **kwargs)

    tensors = [leaves[place] for place in places]
    torch.compiler.reset()
    try:
        got, lowered = observe(compiled(f, fullgraph=False, strict=True), tensors), True
    except rabbet.Error as error:
        assert "strict is set" in str(error)
        got, lowered = observe(compiled(f, fullgraph=False), tensors), False
    assert_same(got, observe(f, tensors), **TOLERANCES.get(dtype, {}))
    return lowered


def test_samples(name, dtype, device, request):
    from torch.testing._internal.common_methods_invocations import op_db

    infos = [info for info in op_db if info.name == name]
    assert infos
    samples = [
        (info, variant)
        for info in infos
        if dtype in info.supported_dtypes(device)
        for sample in info.sample_inputs(device, dtype)
        for variant in ([sample] if name == "as_strided" else [sample, sample.noncontiguous()])
    ]
    if not samples:
        pytest.skip(f"eager has no {name} for {dtype}")
    if not request.config.getoption("--all-samples"):
        samples = random.Random(0).sample(samples, min(len(samples), SAMPLES_IN_SLICE))
    lowered = [check(info, sample, dtype) for info, sample in samples]
    if not any(lowered):
        pytest.skip("right, but left to PyTorch")
