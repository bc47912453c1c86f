"""Running totals, sorting and topk."""

import math
import os

import pytest
import torch
import torch.nn.functional as F

from comparison import (
    assert_matches_eager,
    assert_runs_alike,
    compiled,
    kinds,
    left_to_host,
    report_of,
    whole,
)

SPECIAL = [math.nan, -math.nan, math.inf, -math.inf, 0.0, -0.0]


def with_specials(x, values=SPECIAL):
    """Every third row holds some of the values."""
    rows = x[::3]
    picked = torch.tensor(values, device=x.device)[torch.randint(len(values), rows.shape)]
    rows.copy_(torch.where(torch.rand(rows.shape, device=x.device) < 0.2, picked, rows))
    return x


def running_extremes(x, dim):
    return x.cummax(dim), x.cummin(dim)


@pytest.mark.parametrize("dim", [0, 1, 2])
def test_running_totals_along_each_axis(dim, device):
    def f(x, signs, mask):
        return x.cumsum(dim), signs.cumprod(dim), mask.cumsum(dim), running_extremes(x, dim)

    x, signs = with_specials(whole(device, 70, 5, 333)), whole(device, 70, 5, 333).sign() * 2 - 1
    assert_matches_eager(f, x, signs.clamp(min=-1), x > 0, strict=True)


@pytest.mark.parametrize("dim", [0, 1])
def test_logcumsumexp_stays_finite_far_from_zero(dim, device):
    x = with_specials(torch.randn(50, 301, device=device) * 200, [-math.inf])
    x[0], x[1, 200], x[2, 200] = -math.inf, math.inf, math.nan
    assert_matches_eager(lambda x: x.logcumsumexp(dim), x, strict=True)


def test_logcumsumexp_on_the_cpu_rounds_once():
    """Its gradient takes the exponential of differences, in which a last place of 10,000 shows."""
    x = torch.randn(50, 5, 5) + 10_000
    got = compiled(lambda x: x.logcumsumexp(1), strict=True)(x)
    assert torch.equal(got, x.double().logcumsumexp(1).float())


def test_long_sums_are_as_exact_as_eagers(device):
    x = torch.rand(2, 100_003, device=device)
    for dtype, tolerance in ((torch.float32, 1e-6), (torch.bfloat16, 2**-8)):
        got = compiled(lambda x: x.cumsum(1), strict=True)(x.to(dtype))
        torch.testing.assert_close(
            got.double(), x.to(dtype).double().cumsum(1), rtol=tolerance, atol=0
        )


def test_lengths_that_change(device):
    def f(x):
        return x.cumsum(1), x.cummax(0), (x + torch.arange(x.shape[1], device=device) / 64).topk(2)

    run = compiled(f, dynamic=True, strict=True)
    for shape in ((5, 9), (3, 2), (17, 61)):
        assert_runs_alike(run, f, whole(device, *shape))


def test_a_sum_in_place_and_gradients(device):
    assert_matches_eager(lambda x: x.cumsum_(1) * 2, whole(device, 4, 37), strict=True)

    def f(x):
        return x.cumsum(1) * x.logcumsumexp(0) + x.cummax(1).values * x.sort(0).values

    x = torch.randn(9, 20, device=device, requires_grad=True)
    got, want = (torch.autograd.grad(g(x).square().sum(), x) for g in (compiled(f), f))
    torch.testing.assert_close(got, want, rtol=1e-3, atol=1e-3)


def test_position_ids_are_one_kernel(device):
    def f(mask):
        return (mask.long().cumsum(-1) - 1).masked_fill(mask == 0, 1)

    mask = whole(device, 6, 50, limit=1, dtype=torch.int64).abs()
    assert_matches_eager(f, mask)
    assert kinds(report_of(f, mask)) == ["loop"]


@pytest.mark.parametrize(
    ("dtype", "shape", "dim"),
    [
        (torch.float32, (37, 8), 1),
        (torch.float32, (4, 4096), 1),
        (torch.float32, (77, 9), 0),
        (torch.bfloat16, (9, 1000), 1),
        (torch.float16, (300, 3), 1),
        (torch.float64, (4, 130), 1),
        (torch.int64, (4, 2048), 1),
        (torch.uint8, (5, 33), 1),
    ],
    ids=str,
)
def test_sorting_is_stable_and_puts_nan_last(dtype, shape, dim, device):
    def f(x):
        return x.sort(dim=dim, stable=True), x.sort(dim=dim, descending=True, stable=True)

    if dtype.is_floating_point:
        x = with_specials((torch.randn(shape) * 30).round().div(7).to(dtype))
    else:
        limits = torch.iinfo(dtype)
        x = torch.randint(limits.min, limits.max, (20,), dtype=dtype)[torch.randint(20, shape)]
    got = compiled(f, strict=True)(x.to(device))
    torch.testing.assert_close(got, f(x), equal_nan=True, check_device=False, rtol=0, atol=0)


@pytest.mark.parametrize(("k", "largest"), [(1, True), (4, True), (3, False), (8, True)])
def test_topk_takes_the_lowest_index_of_a_tie(k, largest, device):
    x = with_specials(whole("cpu", 30, 20))
    worst = -math.inf if largest else math.inf
    x[1], x[2, 2:], x[4, :-1], x[5] = worst, worst, worst, math.nan
    x[4, 7] = -torch.finfo(x.dtype).max if largest else torch.finfo(x.dtype).max
    got = compiled(lambda x: tuple(x.topk(k, largest=largest)), strict=True)(x.to(device))
    want = [part[:, :k] for part in x.sort(stable=True, descending=largest)]
    torch.testing.assert_close(got, want, equal_nan=True, check_device=False)


def test_picking_by_rank(device):
    def f(x):
        middles = x.median(1), x.nanmedian(1), x.median(), x.nanmedian()
        return *middles, x.kthvalue(3, 0, keepdim=True), x.msort()

    x = torch.randn(12, 30, device=device)
    x[3, 5] = math.nan
    assert_matches_eager(f, x, strict=True)


def router(x, weight, k):
    share, chosen = F.linear(x, weight).softmax(-1).topk(k)
    return share / share.sum(-1, keepdim=True), chosen


@pytest.mark.parametrize(("experts", "k"), [(8, 2), (64, 8)])
def test_a_router(experts, k, device):
    x, weight = torch.randn(50, 32, device=device), torch.randn(experts, 32, device=device) / 4
    assert_matches_eager(router, x, weight, k, strict=True)
    assert len(kinds(report_of(router, x, weight, k, choices="template"))) <= 4


def test_a_softmax_after_a_product_joins_the_scan_that_reads_it(device):
    def f(x, weight):
        return F.linear(x, weight).softmax(1).cumsum(1)

    args = torch.randn(70, 32, device=device), torch.randn(96, 32, device=device) / 4
    assert_matches_eager(f, *args, strict=True)
    assert kinds(report_of(f, *args, choices="library")) == ["library", "loop"]


def nucleus(logits):
    ordered, order = logits.sort(descending=True)
    shares = ordered.softmax(-1)
    return ordered.masked_fill(shares.cumsum(-1) - shares > 0.9, -math.inf), order


def test_a_sampler_is_one_kernel_before_its_scatter(device):
    def sampler(logits):
        kept, order = nucleus(logits / 0.7)
        return torch.empty_like(logits).scatter(1, order, kept)

    logits = torch.randn(7, 50, device=device)
    assert_matches_eager(sampler, logits, strict=True)
    assert kinds(report_of(nucleus, logits)) == ["loop"]


def test_every_choice_passes_the_tuner(device, one_thread):
    def f(x, table, tokens):
        positions = (tokens != 1).cumsum(1)
        return nucleus(x.tanh()), x.topk(2), x.logcumsumexp(0), table[positions]

    tokens = torch.randint(3, (4, 9), device=device)
    args = torch.randn(40, 50, device=device), torch.randn(10, 8, device=device), tokens
    assert_matches_eager(f, *args, tune="full", strict=True)


def test_long_rows_are_left_to_the_host_with_a_reason(device):
    x = torch.randn(2, 5000, device=device)
    k = 50 if device == "cpu" else 500  # a GPU takes fewer block by block
    report = report_of(lambda x: (x.sort(), x.topk(k)), x)
    assert left_to_host(report) == {"aten.sort", "aten.topk"}
    assert all("elements" in step["reason"] for step in report["steps"] if step["kind"] == "host")


@pytest.mark.skipif(
    torch.version.cuda is None and not os.path.exists("/usr/local/cuda"), reason="needs NVRTC"
)
def test_they_compile_for_a_gpu():
    def f(x):
        return nucleus(x), x.cumsum(0)

    assert kinds(report_of(f, torch.randn(64, 200), target="cuda:sm_90")) == ["loop", "loop"]


def test_searches_end_where_eagers_do(device):
    def f(rows, x, edges, order):
        return (
            torch.searchsorted(rows, x),
            torch.searchsorted(edges, x, side="right", sorter=order, out_int32=True),
            torch.bucketize(x.bfloat16(), edges[:0]),
            torch.bucketize(2.5, edges[:7].long(), right=True),
        )

    rows = with_specials(whole(device, 9, 1000, limit=99)).sort().values
    x, edges = with_specials(whole(device, 9, 33, limit=99)), whole(device, 64, limit=99)
    assert_matches_eager(f, rows, x, edges, edges.argsort(), strict=True)
