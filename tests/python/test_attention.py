"""An attention that stays PyTorch's takes the cheapest form that computes the same."""

import pytest
import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from comparison import assert_matches_eager, copies, kinds, needs_gpu, report_of

TOLERANCE = {"atol": 2e-2, "rtol": 2e-2}
OPTIONS = {"tune": "fast", "choices": "library"}


def operands(device, queries=16, keys=16, key_heads=4):
    dtype = torch.bfloat16 if device == "cuda" else torch.float32
    shapes = (2, 4, queries, 64), (2, key_heads, keys, 64), (2, key_heads, keys, 64)
    return [torch.randn(shape, device=device, dtype=dtype) for shape in shapes]


def account(function, *args):
    """Checks the function, and gives its report with what that says of attention."""
    tolerance = TOLERANCE if args[0].is_cuda else None
    assert_matches_eager(function, *args, tolerance=tolerance, **OPTIONS)
    report = report_of(function, *args, **OPTIONS)
    return report, next(step["reason"] for step in report["steps"] if step["kind"] == "host")


def positions(x):
    return torch.arange(x.size(2), device=x.device)


@pytest.mark.parametrize(
    ("shift", "keys", "is_flag"), [(0, 16, True), (1, 16, False), (0, 32, False)]
)
def test_only_a_mask_that_is_exactly_causal_becomes_a_flag(shift, keys, is_flag, device):
    def attend(q, k, v):
        return F.scaled_dot_product_attention(
            q, k, v, positions(k) <= positions(q)[:, None] + shift
        )

    report, reason = account(attend, *operands(device, keys=keys))
    assert ("causal by flag" in reason) == is_flag
    assert (kinds(report)[0] == "host") == is_flag


def test_a_mask_that_is_an_input_stays_a_mask(device):
    causal = torch.ones(16, 16, dtype=torch.bool, device=device).tril()
    _, reason = account(F.scaled_dot_product_attention, *operands(device), causal)
    assert "causal" not in reason


@pytest.mark.parametrize(
    ("queries", "keys", "key_heads"), [(16, 16, 2), (1, 16, 2), (1, 16, 1), (1, 143, 2)]
)
def test_keys_and_values_need_not_be_repeated(queries, keys, key_heads, device):
    def repeat(x):
        return x[:, :, None].expand(-1, -1, 4 // key_heads, -1, -1).flatten(1, 2)

    def attend(q, k, v, mask):
        return F.scaled_dot_product_attention(q, repeat(k), repeat(v), mask, scale=0.2)

    q, k, v = operands(device, queries, keys, key_heads)
    _, reason = account(attend, q, k, v, torch.randn(2, 1, queries, keys).to(q))
    assert "grouped" in reason or "folded" in reason


@pytest.mark.parametrize(("queries", "key_heads"), [(16, 4), (16, 2), (1, 2)])
def test_a_result_is_returned_without_a_copy(queries, key_heads, device):
    def attend(q, k, v):
        with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
            return F.scaled_dot_product_attention(q, k, v, enable_gqa=True)

    report, _ = account(attend, *operands(device, queries, key_heads=key_heads))
    assert kinds(report) == ["host"]


def test_heads_that_the_model_makes_contiguous_are_not_copied(device):
    def layer(x, weight):
        heads = (x @ w for w in (weight, weight.T, weight * 2))
        q, k, v = (y.unflatten(2, (2, 64)).transpose(1, 2).contiguous() for y in heads)
        return F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2).tanh()

    x = operands(device)[0].flatten(2)[..., :128]
    report, _ = account(layer, x, torch.randn(128, 128).to(x) / 32)
    assert not copies(report)


@needs_gpu
def test_only_enabled_back_ends_are_tried():
    def pinned(q, k, v):
        with sdpa_kernel(SDPBackend.EFFICIENT_ATTENTION):
            return F.scaled_dot_product_attention(q, k, v)

    arguments = operands("cuda")
    _, reason = account(F.scaled_dot_product_attention, *arguments)
    assert all(name in reason for name in ("flash", "cudnn", "efficient"))
    with sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION]):
        torch.compiler.reset()
        assert "cudnn" not in account(F.scaled_dot_product_attention, *arguments)[1]
    assert account(pinned, *arguments)[1].endswith("efficient_repeated")
