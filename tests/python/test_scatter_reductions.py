"""Scatters that keep a sum, a product, a mean or an extreme."""

import math

import pytest
import torch

from comparison import (
    assert_matches_eager,
    assert_none_found_wrong,
    compiled,
    left_to_host,
    report_of,
    whole,
)

REDUCTIONS = ("sum", "prod", "mean", "amax", "amin")


def every_reduction(x, index, source):
    return [
        x.scatter_reduce(0, index, source, name, include_self=include_self)
        for name in REDUCTIONS
        for include_self in (True, False)
    ]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64, torch.int64])
def test_scatter_reduce(dtype, device):
    x, source = (whole(device, rows, 19, limit=2, dtype=dtype) for rows in (7, 12))
    if dtype.is_floating_point:
        source[0, :3] = torch.tensor([math.nan, math.inf, -math.inf])
        x[:, 5] = -math.nan
    index = torch.randint(6, (11, 18), device=device)
    assert_matches_eager(every_reduction, x, index, source, strict=True)


def test_other_spellings(device):
    def f(x, index, source):
        by_rows = [
            x.index_reduce(0, index, source, name, include_self=False) for name in REDUCTIONS[1:]
        ]
        each = index[:, None].expand_as(source)
        narrow = x.to(torch.int8).scatter_reduce(0, each, source.to(torch.int8), "amin")
        return (
            by_rows,
            narrow,
            x.scatter(0, each, 2, reduce="multiply"),
            x.scatter(0, each, source, reduce="add"),
        )

    index = torch.randint(5, (9,), device=device)
    assert_matches_eager(f, whole(device, 6, 35), index, whole(device, 9, 35), strict=True)


def test_many_elements_for_one_place_with_changing_sizes(device):
    def f(index, source):
        return source.new_zeros(3).scatter_reduce(0, index, source, "amax", include_self=False)

    run = compiled(f, dynamic=True, strict=True)
    for count in (5, 200_001):
        index, source = torch.randint(2, (count,), device=device), torch.randn(count, device=device)
        assert torch.equal(run(index, source - 9), f(index, source - 9))


@pytest.mark.parametrize("name", ["prod", "amax"])
def test_the_tuner_rejects_no_choice(name, device):
    def f(x, w, index):
        y = (x @ w).tanh()
        return torch.ones_like(y).scatter_reduce(0, index[:, None].expand_as(y), y, name)

    args = torch.randn(24, 16, device=device), torch.randn(16, 32, device=device)
    report = report_of(f, *args, torch.randint(5, (24,), device=device), tune="fast")
    assert_none_found_wrong(report)


def test_gradients(device):
    def loss(x, index, source):
        return sum(result.square().sum() for result in every_reduction(x, index, source)[4:])

    x, source = (whole(device, rows, 5).requires_grad_() for rows in (4, 9))
    index = torch.randint(3, (9, 5), device=device)
    got, want = (
        torch.autograd.grad(f(x, index, source), (x, source)) for f in (compiled(loss), loss)
    )
    torch.testing.assert_close(got, want)


@pytest.mark.parametrize(("name", "is_left"), [("amax", False), ("prod", True), ("mean", True)])
def test_a_gpu_keeps_only_extremes_under_determinism(name, is_left):
    def f(x, index):
        return x.scatter_reduce(0, index, x, name, include_self=False)

    torch.use_deterministic_algorithms(True)
    try:
        report = report_of(f, torch.ones(8), torch.arange(8), target="cuda:sm_90a")
    finally:
        torch.use_deterministic_algorithms(False)
    assert bool(left_to_host(report)) == is_left
