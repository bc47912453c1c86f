"""FlexAttention is lowered on every target, and is one kernel on Hopper."""

import math

import pytest
import torch
from torch.nn.attention.flex_attention import (
    AuxRequest,
    BlockMask,
    create_block_mask,
    flex_attention,
)

from comparison import assert_as_accurate, compiled, kinds, report_of

pytestmark = pytest.mark.filterwarnings("ignore:flex_attention called without torch.compile")


def operands(device, queries, keys, key_heads=4, key_batch=2):
    shapes = (2, queries, 4, 32), (key_batch, keys, key_heads, 32), (key_batch, keys, key_heads, 48)
    return [torch.randn(*s, device=device, dtype=torch.bfloat16).transpose(1, 2) for s in shapes]


def documents(device):
    document = torch.arange(400, device=device) // 150
    blocks = create_block_mask(
        lambda b, h, i, j: (document[i] == document[j]) & (i >= j), None, None, 400, 400, device
    )
    return lambda *qkv: flex_attention(*qkv, block_mask=blocks), operands(device, 400, 400)


def captured_bias(device):
    slopes, table = torch.rand(4, device=device), torch.randn(2, 9, device=device)

    def change(score, b, h, i, j):
        return torch.tanh(score / 9) * 9 - slopes[h] * (i - j).abs() + table[b, (i - j) % 9]

    def f(*qkv):
        return flex_attention(*qkv, change, scale=0.3, enable_gqa=True)

    return f, operands(device, 150, 270, key_heads=2)


def statistics_of_hidden_rows(device):
    lengths = torch.tensor([0, 290], device=device)
    blocks = create_block_mask(lambda b, h, i, j: j < lengths[b] - i, 2, None, 300, 520, device)

    def f(*qkv):
        result, more = flex_attention(*qkv, block_mask=blocks, return_aux=AuxRequest(lse=True))
        return result, more.lse

    return f, operands(device, 300, 520, key_batch=1)


def small_blocks(device):
    blocks = create_block_mask(
        lambda b, h, i, j: (i - j).abs() < 30 * h + 9, None, 4, 260, 260, device, BLOCK_SIZE=32
    )
    return lambda *qkv: flex_attention(*qkv, block_mask=blocks), operands(device, 260, 260)


def decoding(device):
    filled = torch.tensor([9000, 700], device=device)
    blocks = create_block_mask(lambda b, h, i, j: j < filled[b], 2, None, 1, 9300, device)

    def f(*qkv):
        def change(score, b, h, i, j):
            return torch.where(j % 4 == h, score, torch.tensor(-math.inf))

        return flex_attention(*qkv, change, blocks, enable_gqa=True)

    return f, operands(device, 1, 9300, key_heads=2)


def merged_halves(device):
    def f(q, k, v):
        halves = zip(k.chunk(2, 2), v.chunk(2, 2), strict=True)
        (a, of_a), (b, of_b) = (
            flex_attention(q, *half, return_aux=AuxRequest(lse=True)) for half in halves
        )
        share = (of_a.lse - of_b.lse).sigmoid()[..., None]
        return (a * share + b * (1 - share)).to(q.dtype)

    return f, operands(device, 300, 800)


CASES = [documents, captured_bias, statistics_of_hidden_rows, small_blocks, decoding, merged_halves]


def as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


@pytest.mark.parametrize("case", CASES)
def test_answers_are_eagers(case, device):
    function, args = case(device)
    results = as_tuple(compiled(function, strict=True)(*args))
    exact = as_tuple(function(*(x.double() for x in args)))
    for ours, eagers, right in zip(results, as_tuple(function(*args)), exact, strict=True):
        assert ours.stride() == eagers.stride()
        is_finite = right.isfinite()
        assert torch.equal(ours[~is_finite], eagers[~is_finite])
        assert_as_accurate(ours[is_finite], eagers[is_finite], right[is_finite])


@pytest.mark.parametrize("case", CASES)
def test_scores_never_reach_memory_on_hopper(case):
    function, args = case("cpu")
    report = report_of(function, *args, target="cuda:sm_90a")
    products = [step["name"] for step in report["steps"] if step["kind"] != "loop"]
    assert products
    assert all(name.startswith("chain") for name in products)


def test_block_lists_are_read_and_the_mask_is_not_summarised():
    function, args = documents("cpu")
    assert kinds(report_of(function, *args, target="cuda:sm_90a")) == ["loop", "template"]


def test_a_block_that_is_not_listed_is_hidden(device):
    counts = torch.tensor([[[1, 0]]], device=device, dtype=torch.int32)
    indices = torch.tensor([[[[1, 0], [0, 1]]]], device=device, dtype=torch.int32)
    blocks = BlockMask.from_kv_blocks(counts, indices)
    q, k, v = (x.float() for x in operands(device, 256, 256))
    result = compiled(lambda *qkv: flex_attention(*qkv, block_mask=blocks), strict=True)(q, k, v)
    shown = flex_attention(q[:, :, :128], k[:, :, 128:], v[:, :, 128:])
    torch.testing.assert_close(result[:, :, :128], shown, rtol=1e-4, atol=1e-5)
    assert not result[:, :, 128:].any()


def test_lengths_change(device):
    def f(q, k, v, blocks):
        return flex_attention(q, k, v, lambda score, b, h, i, j: score + j / k.size(2), blocks)

    run = compiled(f, dynamic=None, strict=True)
    for length in (200, 300, 530):
        blocks = create_block_mask(lambda b, h, i, j: i >= j, None, None, length, length, device)
        args = operands(device, length, length)
        exact = f(*(x.double() for x in args), blocks)
        assert_as_accurate(run(*args, blocks), f(*args, blocks), exact)
