"""Attention's backward pass: planned for Hopper anywhere, and run where there is such a GPU.

The CPU's kernels run the same lowerings, with their scores stored.
"""

import math
from unittest import mock

import pytest
import torch
from torch.nn.attention import flex_attention as flex_module
from torch.nn.attention.flex_attention import AuxRequest, create_block_mask, flex_attention

import test_own_attention as forward
from comparison import compiled, left_to_host, relative_error, report_of
from rabbet.attention import own_kernel
from test_own_attention import needs_hopper, operands


@pytest.fixture(autouse=True)
def flex_trains_on_the_cpu():
    with mock.patch.object(flex_module, "_validate_device", lambda *operands: None):
        yield


def with_reference(function, reference):
    function.reference = reference
    return function


def dense(q, k, v, change):
    k, v = (x.repeat_interleave(q.size(1) // x.size(1), 1) for x in (k, v))
    scores = change(q @ k.mT * q.size(-1) ** -0.5)
    return scores.softmax(-1) @ v, scores.logsumexp(-1)


def flex_documents(device):
    document = torch.arange(400, device=device) // 150

    def shows(b, h, i, j):
        return (document[i] == document[j]) & (i >= j)

    blocks = create_block_mask(shows, None, None, 400, 400, device)
    position = torch.arange(400, device=device)
    shown = shows(0, 0, position[:, None], position)

    def f(*qkv):
        result, more = flex_attention(
            *qkv, block_mask=blocks, enable_gqa=True, return_aux=AuxRequest(lse=True)
        )
        return result * more.lse.sigmoid().to(result.dtype)[..., None]

    def reference(*qkv):
        result, lse = dense(*qkv, lambda scores: scores.where(shown, -math.inf))
        return result * lse.sigmoid()[..., None]

    return with_reference(f, reference), operands(device, 400, 400, key_heads=2)


def flex_soft_capped(device):
    def f(*qkv):
        return flex_attention(*qkv, lambda score, b, h, i, j: 5 * torch.tanh(score / 5))

    def reference(*qkv):
        return dense(*qkv, lambda scores: 5 * torch.tanh(scores / 5))[0]

    return with_reference(f, reference), operands(device, 150, 270, size=32)


def flex_learned_table(device):
    def f(q, k, v, table):
        return flex_attention(q, k, v, lambda score, b, h, i, j: score + table[(i + j) % 32, h])

    def reference(q, k, v, table):
        i, j = (torch.arange(x.size(2), device=device) for x in (q, k))
        return dense(q, k, v, lambda s: s + table[(i[:, None] + j) % 32].permute(2, 0, 1))[0]

    return with_reference(f, reference), forward.with_table(*operands(device, 70, 90))


def learned_bias(device):
    q, k, v = operands(device, 130, 140)
    return forward.masked, (q, k, v, torch.randn(4, 130, 140, device=device, dtype=q.dtype))


def hidden_by_the_lowest_number(device):
    """Every key of the first sample is hidden alike, so its weights are all equal."""

    def bias(mask):
        return torch.where(mask, 0, torch.finfo(torch.bfloat16).min).bfloat16()

    def f(q, k, v, mask):
        return forward.masked(q, k, v, bias(mask))

    def reference(q, k, v, mask):
        return dense(q, k, v, lambda scores: scores + bias(mask))[0]

    return with_reference(f, reference), forward.with_padding(*operands(device, 70, 300))


def summed(device):
    return lambda *qkv: forward.causal(*qkv).float().sum(), operands(device, 200, 200)


def self_attention(device):
    return lambda x: forward.causal(x, x, x), operands(device, 200, 200)[:1]


def checkpointed(device):
    def f(*qkv):
        return torch.utils.checkpoint.checkpoint(forward.window, *qkv, use_reentrant=False)

    return f, operands(device, 300, 300)


def flex_checkpointed(device):
    blocks = create_block_mask(lambda b, h, i, j: i >= j, None, None, 400, 400, device)
    shown = torch.ones(400, 400, dtype=torch.bool, device=device).tril()

    def attend(*qkv):
        return flex_attention(*qkv, block_mask=blocks, enable_gqa=True)

    def f(*qkv):
        return torch.utils.checkpoint.checkpoint(attend, *qkv, use_reentrant=False)

    def reference(*qkv):
        return dense(*qkv, lambda scores: scores.where(shown, -math.inf))[0]

    return with_reference(f, reference), operands(device, 400, 400, key_heads=2)


def flex_capped_in_checkpoint(device):
    function, args = flex_soft_capped(device)

    def f(*qkv):
        return torch.utils.checkpoint.checkpoint(function, *qkv, use_reentrant=False)

    return with_reference(f, function.reference), args


def scaled_and_summed(device):
    return lambda *qkv: (forward.causal(*qkv).float() * 2 / 3).sum(), operands(device, 200, 200)


def like_the_forward(name):
    def make(device):
        function, args = forward.case(name, device)
        if len(args) > 3:  # the mask or the table is not trained
            return lambda *qkv: function(*qkv, widened_like(args[3], qkv[0])), args[:3]
        return function, args

    return make


def widened_like(x, other):
    return x.to(other.dtype) if x.is_floating_point() else x


SHARED = (
    "plain causal_grouped causal_unequal widest_half padded additive few_queries soft_capped alibi "
    "table_lookup epilogue"
)
UNSTORED = {name: like_the_forward(name) for name in SHARED.split()} | {
    make.__name__: make
    for make in (
        flex_documents,
        flex_soft_capped,
        hidden_by_the_lowest_number,
        summed,
        self_attention,
        checkpointed,
        flex_checkpointed,
        flex_capped_in_checkpoint,
        scaled_and_summed,
    )
}
CASES = UNSTORED | {make.__name__: make for make in (learned_bias, flex_learned_table)}


def trained(args):
    return [x.detach().requires_grad_(x.is_floating_point()) for x in args]


def gradients(function, args):
    result = function(*args)
    seed = torch.randn(result.shape, generator=torch.Generator().manual_seed(1)).bfloat16()
    return torch.autograd.grad(result, [x for x in args if x.requires_grad], seed.to(result))


def report_of_both_passes(function, args, **options):
    def step(*args):
        result = function(*args)
        torch.autograd.grad(result, [x for x in args if x.requires_grad], torch.ones_like(result))

    return report_of(step, *trained(args), **options)


def assert_near_float64(run, function, args):
    wide = trained([x.double() if x.is_floating_point() else x for x in args])
    exact = gradients(getattr(function, "reference", function), wide)
    for ours, wanted in zip(gradients(run, trained(args)), exact, strict=True):
        assert relative_error(ours, wanted) < 2 * torch.finfo(ours.dtype).eps


@pytest.mark.parametrize("name", UNSTORED)
def test_every_product_can_be_in_an_attention_kernel(name):
    report = report_of_both_passes(*CASES[name]("cpu"), target="cuda:sm_90a")
    assert not left_to_host(report)
    products = [r for r in report["regions"] if r["choices"][0]["kind"] != "loop"]
    assert len(products) >= 3
    for region in products:
        assert any("attention" in c["name"] and not c["rejected"] for c in region["choices"])


@pytest.mark.parametrize(
    "name",
    [
        "additive",
        "few_queries",
        "soft_capped",
        "flex_documents",
        "learned_bias",
        "flex_learned_table",
        "table_lookup",
        "summed",
        "checkpointed",
        "flex_checkpointed",
        "flex_capped_in_checkpoint",
    ],
)
def test_the_lowerings_are_right_on_the_cpu(name):
    function, args = CASES[name]("cpu")
    with (
        mock.patch.object(own_kernel, "_is_for_cpu", return_value=False),
        mock.patch.object(own_kernel, "is_for_hopper", return_value=True),
    ):
        assert_near_float64(compiled(function, strict=True), function, args)


def test_a_captured_table_gets_its_gradient_in_a_kernel():
    assert not left_to_host(report_of_both_passes(*flex_learned_table("cpu"), target="cuda:sm_90a"))


@needs_hopper
@pytest.mark.parametrize("name", CASES)
def test_ragged_gradients_untuned(name):
    function, args = CASES[name]("cuda")
    assert_near_float64(compiled(function, strict=True, choices="template"), function, args)


@needs_hopper
@pytest.mark.parametrize("name", ["plain", "causal_unequal", "padded", "flex_documents"])
def test_every_tiling_agrees_with_the_reference_and_float64(name):
    function, args = CASES[name]("cuda")
    options = {"tune": "full", "choices": "template"}
    regions = report_of_both_passes(function, args, **options)["regions"]
    choices = [choice for region in regions for choice in region["choices"]]
    assert not [choice for choice in choices if "disagrees" in (choice.get("rejected") or "")]
    assert_near_float64(compiled(function, strict=True, **options), function, args)


@needs_hopper
def test_two_runs_give_the_same_bits():
    run, args = compiled(forward.causal), trained(operands("cuda", 900, 900, key_heads=2))
    assert all(map(torch.equal, gradients(run, args), gradients(run, args)))


@needs_hopper
def test_lengths_change():
    run = compiled(forward.causal, dynamic=None, strict=True)
    for length in (300, 385, 77):
        assert_near_float64(run, forward.causal, operands("cuda", length, length, key_heads=2))
