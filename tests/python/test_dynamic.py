"""Sizes and Python numbers that change from call to call."""

import math

import pytest
import torch
import torch.nn.functional as F

import rabbet
from comparison import assert_runs_alike, compiled, report_of, whole
from rabbet.backend import compile_graph


def block(x, w):
    return F.layer_norm(x + (x @ w).relu(), w.shape[1:]).softmax(0)


def test_sizes_as_numbers_positions_and_results(device):
    def f(x, shift):
        n = x.shape[0]
        y = torch.cat([x[n // 2 :], x[: n - 1 : 2], x[-2:]]) * n + shift
        counted = torch.arange(1, 2 * n, 2, device=device)[:, None] + x / n**0.5
        return y.reshape(-1), counted, x.mean(0), x.cumsum(0).view(n, -1) + 1, 2 * n + shift

    run = compiled(f, dynamic=True)
    for rows, shift in ((9, 3), (14, 5), (37, -2)):
        assert_runs_alike(run, f, whole(device, rows, 6), shift)


def test_a_float_that_changes_compiles_nothing_new(device):
    def f(x, scale):
        return x * scale + (scale + 1)

    run, x = compiled(f, dynamic=True, strict=True), whole(device, 4, 6)
    assert_runs_alike(run, f, x, 0.5)
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_runs_alike(run, f, x, 2.25)


def test_sizes_that_pass_through_floats(device):
    def f(x):
        height, width = x.shape[2:]
        larger = F.interpolate(x, scale_factor=1.7, mode="bilinear", align_corners=True)
        return larger, x.new_ones(2, int(height / 1.5), int(width * 0.7)) * math.cos(height / width)

    run = compiled(f, dynamic=True, strict=True)
    for height, width in ((6, 11), (9, 7)):
        x = torch.randn(2, 3, height, width, device=device)
        assert_runs_alike(run, f, x, atol=1e-4, rtol=1e-4)


def test_many_lengths_share_a_few_kernels(device, tmp_path, monkeypatch):
    monkeypatch.setenv("RABBET_CACHE_DIR", str(tmp_path))
    w = whole(device, 16, 16)
    run = compiled(block)
    for rows in range(2, 300):  # more than the runner remembers
        assert_runs_alike(run, block, whole(device, rows, 16), w)
    assert 0 < rabbet.cache.show().kernels <= 16

    def with_marked_rows(rows):
        x = whole(device, rows, 16)
        torch._dynamo.mark_dynamic(x, 0)
        return report_of(block, x, w)

    assert [with_marked_rows(rows)["kernels_compiled"] for rows in (77, 301)] == [0, 0]


@pytest.mark.parametrize("dynamic", [True, False])
def test_strides_that_change(dynamic, device):
    def f(x):
        return x * 3 - 1

    run = compiled(f, dynamic=dynamic)
    for step in (2, 3):
        assert_runs_alike(run, f, whole(device, 6, 24)[:, 1 : 1 + 7 * step : step])


def test_inputs_are_checked_where_no_guard_does(device):
    def f(total, x):
        total.add_(x)
        return (x * 2,)

    graph = torch.fx.symbolic_trace(f)
    traced_with = whole(device, 4, 6), whole(device, 4, 6)
    run = compile_graph(graph, traced_with, options={"tune": "off"})
    assert_runs_alike(run, f, *traced_with)

    total, x = whole(device, 6, 4).t(), whole(device, 4, 12)[:, ::2]
    want = total + x, x * 2
    torch.testing.assert_close((total, *run(total, x)), want)
    with pytest.raises(rabbet.Error, match=r"an input is torch.float64 \[4, 6\]"):
        run(total, x.double())
    with pytest.raises(rabbet.Error, match=r"\[3, 6\].*traced with torch.float32 \[4, 6\]"):
        run(total, x[1:])


def test_an_input_that_was_expanded_when_traced(device):
    graph, row = torch.fx.symbolic_trace(lambda x: (x * 2,)), whole(device, 6)
    run = compile_graph(graph, [row.expand(4, 6)], options={"tune": "off"})
    torch.testing.assert_close(run(row.repeat(4, 1))[0], row.expand(4, 6) * 2)
    with pytest.raises(rabbet.Error, match="under which elements share memory"):
        run(torch.randn(4, 6, device=device))


def test_positions_that_change_sign(device):
    def f(x, k):
        return x[k:] * 2, x[k] * 2, F.pad(x, (0, 0, k, 0)), x.unfold(0, 2, 1) * 2

    run = compiled(f, dynamic=True)
    for rows, k in ((9, 3), (12, 11), (12, -4)):
        assert_runs_alike(run, f, whole(device, rows, 5), k)


def test_scatters_at_a_position_that_changes_sign(device):
    def f(x, y):
        k = y.shape[0] - 6
        return x.select_scatter(x[0] + 9, 0, k), x.slice_scatter(x[:1] + 9, 0, k, k + 1)

    run = compiled(f, dynamic=True)
    for length in (7, 4):
        assert_runs_alike(run, f, whole(device, 5, 3), whole(device, length))


def test_a_size_that_does_not_fit_the_dtype_is_an_error_as_in_eager(device):
    def f(x, y):
        return x.masked_fill(x > 0, y.shape[0])

    run, x = compiled(f, dynamic=True), whole(device, 9, dtype=torch.int8)
    assert_runs_alike(run, f, x, whole(device, 100))
    with pytest.raises(RuntimeError, match="overflow"):
        run(x, whole(device, 258))
