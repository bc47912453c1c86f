"""Compares Rabbet with eager on values, strides, shared storage and writes to inputs."""

import ctypes.util

import pytest
import torch
from torch.utils._pytree import tree_leaves

import rabbet

# Tuning compiles every choice, so only the tests that are about choices ask for it.
UNTUNED = {"tune": "off"}

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def product_kinds(device):
    """The kinds of choice that a product has. On the CPU the library, oneDNN, is optional."""
    has_library = device != "cpu" or ctypes.util.find_library("dnnl")
    return {"template", "library"} if has_library else {"template"}


def compiled(function, *, dynamic=None, fullgraph=True, **options):
    options = UNTUNED | options
    return torch.compile(
        function, backend="rabbet", fullgraph=fullgraph, dynamic=dynamic, options=options
    )


def report_of(function, *args, **options):
    return rabbet.explain(function, *args, **(UNTUNED | options)).to_dict()


def kinds(report):
    return [step["kind"] for step in report["steps"]]


def left_to_host(report):
    return {op for step in report["steps"] if step["kind"] == "host" for op in step["ops"]}


def copies(report):
    return [step for step in report["steps"] if step["kind"] != "host" and step["reason"]]


def assert_none_found_wrong(report):
    """Some choices were checked and timed, and none gave an element outside its bounds."""
    choices = [choice for region in report["regions"] for choice in region["choices"]]
    assert any(choice["microseconds"] for choice in choices)
    assert not [choice for choice in choices if "not in [" in (choice["rejected"] or "")]


def observe(function, args):
    """All that a caller can see of one call."""
    leaves = tree_leaves(function(*args))
    leaves += [a for a in args if torch.is_tensor(a) and a.numel() < 2**24]
    tensors = [t for t in leaves if torch.is_tensor(t) and t.layout == torch.strided]
    storages = [t.untyped_storage().data_ptr() if t.numel() else object() for t in tensors]
    return {
        "values": [t.detach().clone() if torch.is_tensor(t) else t for t in leaves],
        "strides": [
            [s for s, n in zip(t.stride(), t.shape, strict=True) if n > 1 and t.numel()]
            for t in tensors
        ],
        "sharing": [storages.index(storage) for storage in storages],
    }


def assert_same(got, want, **tolerance):
    torch.testing.assert_close(got["values"], want["values"], equal_nan=True, **tolerance)
    assert got["strides"] == want["strides"]
    assert got["sharing"] == want["sharing"]


def duplicate(args):
    """Copies of the arguments with the same strides, offsets and shared storage."""
    storages = {}

    def copy(a):
        if not torch.is_tensor(a) or a.layout != torch.strided:
            return a
        storage = a.untyped_storage()
        storage = storages.setdefault(storage.data_ptr(), storage.clone())
        return a.new_empty(0).set_(storage, a.storage_offset(), a.shape, a.stride())

    return [copy(a) for a in args]


def assert_runs_alike(run, function, *args, **tolerance):
    """`run` is `function`, compiled. Both sides draw the same random numbers."""
    eager_args = duplicate(args)
    torch.manual_seed(1)
    got = observe(run, args)
    torch.manual_seed(1)
    assert_same(got, observe(function, eager_args), **tolerance)


def assert_matches_eager(function, *args, tolerance=None, **options):
    assert_runs_alike(compiled(function, **options), function, *args, **(tolerance or {}))


def whole(device, *shape, limit=3, dtype=torch.float32):
    """Small whole numbers, so that sums are exact in any order."""
    return torch.randint(-limit, limit + 1, shape).to(device, dtype)


def relative_error(result, exact):
    return ((result.double() - exact).norm() / exact.norm()).item()


def assert_as_accurate(result, eager, exact):
    """`exact` is from a float64 run. In fp32 the order of summation may count for more."""
    allowance = 1e-5 if result.dtype == torch.float32 else 0
    assert result.dtype == eager.dtype
    assert relative_error(result, exact) <= 1.5 * relative_error(eager, exact) + allowance
