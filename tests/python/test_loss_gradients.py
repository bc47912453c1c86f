"""The gradient of a linear layer's cross-entropy, over a vocabulary of odd size."""

from unittest import mock

import pytest
import torch
import torch.nn.functional as F

from comparison import assert_as_accurate, compiled, report_of
from rabbet import backend

VOCABULARY = 1027


def plain(x, w, y):
    return F.cross_entropy(widened(F.linear(x, w)).flatten(0, 1), y)


def narrow(x, w, y):
    return F.cross_entropy(F.linear(x, w).flatten(0, 1), y, reduction="sum")


def smoothed_and_capped(x, w, y):
    logits = 30 * torch.tanh(widened(F.linear(x, w)) / 30)
    return F.cross_entropy(logits.flatten(0, 1), y, label_smoothing=0.1)


def widened(x):
    return x.to(torch.promote_types(x.dtype, torch.float32))


def operands(device, rows=35):
    x = torch.randn(2, rows, 16, device=device).bfloat16()
    w = torch.randn(VOCABULARY, 16, device=device).div(4).bfloat16()
    y = torch.randint(VOCABULARY, (2 * rows,), device=device)
    y[::5] = -100
    return x.requires_grad_(), w.requires_grad_(), y


def gradients(function, x, w, y):
    return torch.autograd.grad(function(x, w, y), (x, w))


def saved_widths(function, *args):
    widths = []

    def note(saved):
        widths.extend(saved.shape[-1:])
        return saved

    with torch.autograd.graph.saved_tensors_hooks(note, lambda saved: saved):
        function(*args)
    return widths


@pytest.mark.parametrize("function", [plain, narrow, smoothed_and_capped])
def test_the_logits_gradient_is_pointwise(function):
    report = report_of(gradients, function, *operands("cpu"), target="cuda:sm_90a")
    loops = [step for step in report["steps"] if "aten.nll_loss_backward" in step["ops"]]
    assert any("exp" in step["name"] for step in loops)
    assert not any("sum" in step["name"] for step in loops)


@pytest.mark.parametrize(
    ("function", "dynamic"), [(plain, None), (narrow, False), (smoothed_and_capped, False)]
)
def test_padded_logits_give_eagers_gradients(function, dynamic, device):
    with mock.patch.object(backend, "is_for_gpu", return_value=True):
        run = compiled(function, dynamic=dynamic)
        for rows in (35, 50) if dynamic is None else (35,):
            x, w, y = operands(device, rows)
            exact = gradients(function, x.double(), w.double(), y)
            results = zip(gradients(run, x, w, y), gradients(function, x, w, y), exact, strict=True)
            for ours, eagers, wanted in results:
                assert_as_accurate(ours, eagers, wanted)
        assert VOCABULARY + 5 in saved_widths(run, x, w, y)
