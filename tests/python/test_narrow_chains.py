"""Chains of narrow products are one kernel on Hopper."""

import pytest
import torch
import torch.nn.functional as F

from comparison import (
    assert_as_accurate,
    assert_none_found_wrong,
    compiled,
    kinds,
    needs_gpu,
    report_of,
)


def floats(*shape):
    return (torch.randn(shape) / shape[-1] ** 0.5).bfloat16()


def three_layers(x, w1, w2, w3):
    return F.linear(F.linear(F.linear(x, w1).relu(), w2).relu(), w3)


def odd_widths(x, w1, b1, w2, b2):
    """The reciprocal of a padded column is infinite."""
    return F.linear(F.linear(x, w1, b1).square().add(b1.abs()).reciprocal().tanh(), w2[:, :75], b2)


def by_columns_with_residual(x, w1, w2, row_scale):
    return F.layer_norm(x + (F.gelu(x @ w1) * row_scale) @ w2, x.shape[-1:])


def gated(x, gate, up, down):
    return F.linear(F.silu(F.linear(x, gate)) * F.linear(x, up), down).softmax(-1)


def unaligned_lines(x, w1, w2, w3):
    return F.linear(F.linear(F.linear(x, w1).relu(), w2).tanh(), w3)


def widest(x, w1, w2):
    return F.linear(F.linear(x.half(), w1.half()).sin(), w2.half())


OPERANDS = {
    three_layers: lambda: (floats(70001, 64), floats(128, 64), floats(128, 128), floats(16, 128)),
    odd_widths: lambda: (floats(999, 24), floats(75, 24), floats(75), floats(3, 80), floats(3)),
    by_columns_with_residual: lambda: (
        floats(3, 333, 136),
        floats(136, 96),
        floats(96, 136),
        floats(3, 333, 1),
    ),
    gated: lambda: (floats(515, 200), floats(96, 200), floats(96, 200), floats(40, 96)),
    unaligned_lines: lambda: (floats(5001, 63), floats(100, 63), floats(51, 100), floats(3, 51)),
    widest: lambda: (floats(300, 64), floats(256, 64), floats(64, 256)),
}

each_chain = pytest.mark.parametrize("function", OPERANDS, ids=lambda function: function.__name__)


@each_chain
def test_hopper_runs_one_product_kernel(function):
    report = report_of(function, *OPERANDS[function](), target="cuda:sm_90a", choices="template")
    assert kinds(report).count("template") == 1


def test_other_gpus_multiply_short_unaligned_lines_too():
    args = OPERANDS[unaligned_lines]()
    report = report_of(unaligned_lines, *args, target="cuda:sm_86", choices="template")
    assert kinds(report).count("template") == 3


@pytest.mark.parametrize(
    ("rows", "hidden", "reason"), [(100, 64, "256 rows or more"), (512, 320, "at most 256 columns")]
)
def test_other_products_stay_apart(rows, hidden, reason):
    operands = floats(rows, 64), floats(hidden, 64), floats(64, hidden)
    report = report_of(lambda x, a, b: (x @ a.T).relu() @ b.T, *operands, target="cuda:sm_90a")
    assert len(report["regions"]) == 2
    assert any(reason in refusal["reason"] for refusal in report["refusals"])


@needs_gpu
@pytest.mark.parametrize("function", [f for f in OPERANDS if f is not widest])
def test_answers_on_the_gpu(function):
    args = [tensor.cuda() for tensor in OPERANDS[function]()]
    result = compiled(function, choices="template")(*args)
    assert_as_accurate(result, function(*args), function(*(x.double() for x in args)))


@needs_gpu
@pytest.mark.parametrize("function", [three_layers, widest])
def test_the_tuner_accepts_the_kernels(function):
    args = [tensor.cuda() for tensor in OPERANDS[function]()]
    report = report_of(function, *args, tune="full")
    assert_none_found_wrong(report)
    choices = [choice for region in report["regions"] for choice in region["choices"]]
    assert any(choice["microseconds"] for choice in choices if choice["name"].startswith("fused:"))
