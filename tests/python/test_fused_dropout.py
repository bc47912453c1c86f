"""`random="fused"`."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

from comparison import assert_none_found_wrong, compiled, kinds, report_of
from rabbet.lowering.dropout import kept_elements

SIGMAS = 5  # seeds are fixed, and a sound generator would pass with nearly any


def fused(function, **options):
    return compiled(function, random="fused", **options)


def assert_share(events, probability):
    """Independent events of this probability would be true this often."""
    deviation = math.sqrt(probability * (1 - probability) / events.numel())
    assert abs(events.double().mean().item() - probability) <= SIGMAS * deviation


def assert_binomial(counts, trials, probability):
    """The counts vary as much as those of independent trials do: no more, and no less."""
    scores = (counts - trials * probability) / math.sqrt(trials * probability * (1 - probability))
    assert abs(scores.square().mean().item() - 1) <= SIGMAS * math.sqrt(2 / counts.numel())


@pytest.mark.parametrize("p", [0.001, 0.1, 0.5])
def test_elements_layers_and_calls_are_independent(p, device):
    run = fused(lambda x: (F.dropout(x, p), F.dropout(x, p)))
    x = torch.ones(2048, 1024, device=device)
    first, second, later, _ = (y == 0 for y in (*run(x), *run(x)))
    assert_share(first, p)
    assert_share(first & second, p * p)
    assert_share(first & later, p * p)
    for axis in (0, 1):
        assert_binomial(first.sum(axis), x.shape[axis], p)
    flat = first.flatten()
    for lag in (3, 5, 21, 768, 1597, *(2**n for n in range(20))):
        assert_share(flat[lag:] & flat[:-lag], p * p)


def test_runs_of_neighbours_take_every_pattern_equally_often(device):
    dropped = fused(F.dropout)(torch.ones(2**18, 12, device=device)) == 0
    patterns = (dropped * 2 ** torch.arange(12, device=device)).sum(1)
    assert_binomial(patterns.bincount(minlength=2**12), 2**18, 2**-12)


def test_a_seed_gives_the_same_mask_in_any_layout_and_kernel(device):
    def masks(seed, function, x):
        torch.manual_seed(seed)
        return fused(function)(x) != 0

    x = torch.ones(48, 40, device=device)
    torch.manual_seed(1)
    key = torch.randint(-(2**31), 2**31 - 1, (1, 4), dtype=torch.int32, device=device)[0]
    want = kept_elements(key, x.shape, 0.5)
    assert torch.equal(masks(1, F.dropout, x), want)
    assert torch.equal(masks(1, F.dropout, x.t().contiguous().t()), want)
    assert torch.equal(masks(1, lambda x: F.dropout(x @ x[:40]), x), want)
    assert not torch.equal(masks(2, F.dropout, x), want)


def test_the_ends_of_the_range_and_evaluation(device):
    x = torch.randn(5, 7, device=device)
    got = fused(lambda x: [*(F.dropout(x, p) for p in (0.0, 1.0)), F.dropout(x, training=False)])(x)
    torch.testing.assert_close(got, [x, torch.zeros_like(x), x], atol=0, rtol=0)


def test_the_default_is_eagers_numbers_and_other_values_are_refused(device):
    x, results = torch.ones(64, device=device), []
    for run in (F.dropout, compiled(F.dropout, random="eager")):
        torch.manual_seed(1)
        results.append(run(x))
    assert torch.equal(*results)
    with pytest.raises(Exception, match='option random cannot be "fast"'):
        compiled(F.dropout, random="fast")(x)


def layers(x, up, down, dropout=lambda x: F.dropout(x, 0.25)):
    hidden = dropout(F.gelu(x @ up))
    return x + dropout(hidden @ down)


def checkpointed(*args):
    return checkpoint(layers, *args, use_reentrant=False)


@pytest.mark.parametrize(
    ("function", "budget", "dynamic"),
    [(layers, 1.0, False), (layers, 1.0, True), (layers, 0.0, False), (checkpointed, 1.0, True)],
)
def test_the_backward_pass_makes_the_forwards_masks_again(function, budget, dynamic, device):
    run = fused(function, dynamic=dynamic)
    for rows in (24, 40)[: 1 + dynamic]:
        shapes = (rows, 16), (16, 48), (48, 16)
        args = [torch.randn(shape, device=device, requires_grad=True) for shape in shapes]
        torch.manual_seed(1)
        with torch._functorch.config.patch(activation_memory_budget=budget):
            got = run(*args)
        assert torch.bool not in {saved.dtype for saved in got.grad_fn.saved_tensors}
        torch.manual_seed(1)
        keys = list(torch.randint(-(2**31), 2**31 - 1, (2, 4), dtype=torch.int32, device=device))
        want = layers(
            *args, lambda x, keys=keys: x * kept_elements(keys.pop(0), x.shape, 0.25) / 0.75
        )
        weights = torch.randn_like(want)
        both = [(y, torch.autograd.grad(y, args, weights)) for y in (got, want)]
        torch.testing.assert_close(*both, atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize("target", ["cpu", "cuda:sm_90a"])
def test_it_joins_the_products_and_equal_layers_share_a_kernel(target):
    def f(x, weights):
        for w in weights:
            x = x + F.dropout(x @ w, 0.1)
        return x

    x, *weights = torch.randn(5, 128, 128).bfloat16()
    report = report_of(f, x, weights, random="fused", target=target, choices="template")
    assert kinds(report) == ["host"] * 2 + ["template"] * 4
    assert len(report["regions"]) <= 2


def test_the_tuner_can_check_kernels_with_masks_and_remade_values(device, one_thread):
    def train(*args):
        layers(*args).backward(args[0].detach())

    shapes = (256, 128), (128, 256), (256, 128)
    args = [torch.randn(shape, device=device).bfloat16().requires_grad_() for shape in shapes]
    report = report_of(train, *args, random="fused", tune="fast")
    assert_none_found_wrong(report)
    assert any("in_epilogue_of" in step["ops"] for step in report["steps"])


def test_attention_that_is_written_out(device):
    def attention(q, k, v, dropout=lambda x: F.dropout(x, 0.25)):
        return dropout((q @ k.mT).softmax(-1)) @ v

    args = torch.randn(3, 2, 200, 32, device=device).unbind()
    torch.manual_seed(1)
    got = fused(attention)(*args)
    torch.manual_seed(1)
    key = torch.randint(-(2**31), 2**31 - 1, (4,), dtype=torch.int32, device=device)
    want = attention(*args, lambda x: x * kept_elements(key, x.shape, 0.25) / 0.75)
    torch.testing.assert_close(got, want, atol=1e-4, rtol=1e-4)
