"""The bodies of higher-order operations."""

import pytest
import torch
from torch._higher_order_ops import map as map_over
from torch._higher_order_ops import scan
from torch._higher_order_ops.associative_scan import associative_scan, associative_scan_op
from torch.nn.attention.flex_attention import flex_attention

import rabbet
from comparison import assert_matches_eager, compiled, kinds, left_to_host, report_of

pytestmark = pytest.mark.filterwarnings("error:rabbet")


def branch(x, w):
    return torch.cond(x.sum() > 0, lambda h: (h @ w).tanh(), lambda h: h.cos() * 2, (x * 2,)) + 1


def loop(x, w):
    def step(i, h):
        return i + 1, (h @ w).tanh()

    trips = (x.sum() > 0) * 3
    return torch.while_loop(lambda i, h: i < trips, step, (torch.zeros_like(trips), x * 2))[1] + 1


def recurrence(x, w):
    def step(h, row):
        h = (h @ w + row).tanh()
        return h, h * 2

    last, rows = scan(step, torch.zeros_like(x[0]), x * 2)
    return last.sum() + rows


def rows_apart(x, w):
    return map_over(lambda row, w: (row @ w).sin(), x * 2, w) + 1


@pytest.mark.parametrize("function", [branch, loop, recurrence, rows_apart])
def test_bodies_are_compiled_for_changing_sizes(function, device):
    run, w = compiled(function, dynamic=True, strict=True), torch.randn(4, 4, device=device)
    with torch.no_grad():
        for rows, sign in ((3, 1), (3, -1), (6, 1)):
            x = torch.rand(rows, 4, device=device) * sign
            torch.testing.assert_close(run(x, w), function(x, w))


@pytest.mark.parametrize("function", [branch, loop, recurrence, rows_apart])
def test_gradients(function, device):
    if function is recurrence and torch.__version__ < "2.12":
        pytest.skip("this PyTorch cannot trace the scan's gradient for any back end")
    # The backward pass of a while_loop picks each iteration's values by a number on the host.
    run = compiled(lambda x, w: function(x, w).sum(), dynamic=True, strict=function is not loop)
    w = torch.randn(4, 4, device=device, requires_grad=True)
    for rows, sign in ((3, 1), (3, -1), (6, 1)):
        x = (torch.rand(rows, 4, device=device) * sign).requires_grad_()
        losses = run(x, w), function(x, w).sum()
        gradients = (torch.autograd.grad(loss, (x, w), materialize_grads=True) for loss in losses)
        torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-5)


def test_the_report_has_the_plans_of_both_branches(device):
    report = report_of(branch, torch.ones(3, 4, device=device), torch.ones(4, 4, device=device))
    compiled_ops = {op for step in report["steps"] if step["kind"] != "host" for op in step["ops"]}
    assert {"aten.tanh", "aten.cos"} <= compiled_ops
    assert left_to_host(report) == {"cond"}


def test_a_loop_that_never_runs_gives_memory_of_its_own(device):
    def f(x, trips):
        _, y = torch.while_loop(
            lambda i, y: i < trips, lambda i, y: (i + 1, y * 2), (trips * 0, x + 1)
        )
        return y, (x * 5).sum(0).cos() + x

    run, x = compiled(f, strict=True), torch.randn(3, 5, device=device)
    results = [run(x + i, torch.tensor(trips, device=device)) for i, trips in enumerate((2, 0, 0))]
    torch.testing.assert_close([y for y, _ in results], [(x + 1) * 4, x + 2, x + 3])


def test_a_branch_in_a_loop_that_counts_in_python(device):
    def f(x):
        def step(i, y):
            return i + 1, torch.cond(y.sum() > 4, lambda y: y - 1, lambda y: y * 2, (y,)) + i

        return torch.while_loop(lambda i, y: i < 4, step, (0, x))[1]

    assert_matches_eager(f, torch.full((3,), 0.25, device=device))


def test_an_associative_scan(device):
    def combine(a, b, c, d):
        return [a * c, b * c + d]

    def f(decay, x):
        if device == "cpu":  # PyTorch offers the pointwise form only on GPUs
            return associative_scan_op(combine, [decay, x], ())
        return associative_scan(lambda p, q: combine(*p, *q), [decay, x], 0)

    decay, x = torch.rand(5, 3, device=device), torch.randn(5, 3, device=device)
    want = [x[0]]
    for factor, row in zip(decay[1:], x[1:], strict=True):
        want.append(want[-1] * factor + row)
    torch.testing.assert_close(compiled(f, strict=True)(decay, x)[1], torch.stack(want))


def test_nested_regions_have_the_plan_of_the_same_code_inlined(device):
    def layer(x, w):
        return x + torch.nn.functional.gelu(x @ w)

    def model(block):
        return lambda x, w: block(block(block(x * 2, w), w.t()), w).relu()

    nested = model(torch.compiler.nested_compile_region(layer))
    x, w = torch.randn(6, 8, device=device), torch.randn(8, 8, device=device)
    assert kinds(report_of(nested, x, w, strict=True)) == kinds(report_of(model(layer), x, w))

    run, w = compiled(nested, dynamic=True, strict=True), w.requires_grad_()
    for rows in (x, x[:4]):
        gradients = (torch.autograd.grad(f(rows, w).sum(), w) for f in (run, model(layer)))
        torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-4)


def test_a_body_that_runs_uncompiled_is_not_silent(device):
    def f(q):
        return flex_attention(q, q, q, lambda score, *_: score * 2)

    q = torch.randn(1, 1, 8, 16, device=device, dtype=torch.float64)
    with pytest.warns(RuntimeWarning, match="the body of flex_attention runs uncompiled"):
        compiled(f)(q)
    with pytest.raises(rabbet.Error, match=r"strict is set"):
        compiled(f, strict=True)(q)


def test_strict_reaches_into_bodies(device):
    def f(x):
        return torch.cond(x.sum() > 0, lambda x: torch.linalg.qr(x)[1] + 1, torch.cos, (x,))

    with pytest.raises(rabbet.Error, match="linalg_qr is left to the host"):
        compiled(f, strict=True)(torch.eye(3, device=device).t())
