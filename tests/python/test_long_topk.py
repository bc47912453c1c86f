"""A GPU takes the best of a long row from its best blocks, and never stores a product's scores."""

import math
from unittest import mock

import pytest
import torch
import torch.nn.functional as F

from comparison import compiled, kinds, report_of


@pytest.fixture(autouse=True)
def as_on_a_gpu():
    with mock.patch("rabbet.translate.is_for_gpu", return_value=True):
        yield


def stable_top(x, k, dim, largest):
    values, indices = x.sort(dim=dim, descending=largest, stable=True)
    return values.narrow(dim, 0, k), indices.narrow(dim, 0, k)


@pytest.mark.parametrize(
    ("length", "k", "largest", "dtype"),
    [
        (40001, 3, True, torch.bfloat16),
        (2077, 50, False, torch.float32),
        (4096, 9, False, torch.int32),
    ],
)
def test_ties_and_special_values(length, k, largest, dtype, device):
    x = torch.randint(-99, 99, (length, 4), device=device).to(dtype)
    if dtype.is_floating_point:
        x[:, 1] = -math.inf if largest else math.nan
        x[-k // 2 :, 1], x[100:200:40, 1], x[-1, 2] = math.inf, 3e38, math.nan
    result = compiled(lambda x: x.topk(k, 0, largest), strict=True)(x)
    wanted = stable_top(x.cpu(), k, 0, largest)
    torch.testing.assert_close([y.cpu() for y in result], wanted, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_the_smallest_are_told_from_their_neighbours(dtype, device):
    limits = torch.finfo(dtype)
    step = limits.tiny * limits.eps
    pairs = [(0, step), (-step, 0), (3 * step, 4 * step), (limits.max, math.inf), (-0.0, 0)]
    x = torch.tensor([[larger] for _, larger in pairs], dtype=dtype).repeat(1, 3001)
    x[:, -1] = torch.tensor([smaller for smaller, _ in pairs], dtype=dtype)
    result = compiled(lambda x: x.topk(5, largest=False), strict=True)(x.to(device))
    torch.testing.assert_close(
        [y.cpu() for y in result], stable_top(x, 5, 1, False), rtol=0, atol=0
    )


def similarities(queries, keys):
    return F.linear(queries, keys).topk(10)


def distances(queries, keys):
    return (keys.square().sum(1) - 2 * queries @ keys.T).topk(5, largest=False)


def by_columns(queries, keys):
    return (keys @ queries.flatten(0, 1).T).abs().topk(6, dim=0)


def operands(keys, dtype, device="cpu"):
    """Small whole numbers, whose sums are exact in any order."""
    return [
        torch.randint(-2, 3, shape, device=device).to(dtype) for shape in ((2, 50, 16), (keys, 16))
    ]


each_search = pytest.mark.parametrize(
    ("function", "keys"),
    [(similarities, 32768), (similarities, 30011), (distances, 20011), (by_columns, 16384)],
)


@each_search
def test_hopper_stores_no_scores(function, keys):
    report = report_of(
        function, *operands(keys, torch.bfloat16), target="cuda:sm_90a", choices="template"
    )
    assert "host" not in kinds(report)
    assert report["arena_bytes"] < 100 * keys


def test_a_few_of_many_scores_are_taken_without_storing_them():
    def nearest(queries, keys):
        return (F.linear(queries, keys).float() / 8).topk(3)

    args = torch.zeros(4096, 16, dtype=torch.float16), torch.zeros(8200, 16, dtype=torch.float16)
    assert report_of(nearest, *args, target="cuda:sm_86")["arena_bytes"] < 4096 * 8200


@each_search
def test_searches_give_eagers_values(function, keys, device):
    args = operands(keys, torch.bfloat16 if device == "cuda" else torch.float32, device)
    with mock.patch.object(
        torch.Tensor, "topk", lambda x, k, dim=-1, largest=True: stable_top(x, k, dim, largest)
    ):
        wanted = function(*args)
    torch.testing.assert_close(tuple(compiled(function)(*args)), wanted, rtol=0, atol=0)


def test_scores_that_are_compared_with_their_best_are_not_computed_again():
    def keep_the_best(queries, keys):
        scores = F.linear(queries, keys)
        return (scores >= scores.topk(10).values[..., -1:]).sum(-1)

    report = report_of(keep_the_best, *operands(32768, torch.bfloat16), target="cuda:sm_90a")
    assert report["arena_bytes"] >= 2 * 100 * 32768
