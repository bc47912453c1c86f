"""Attention in the CPU's own kernel."""

import math

import pytest
import torch
import torch.nn.functional as F

import small_models
import test_own_attention as attention
from comparison import (
    assert_as_accurate,
    assert_matches_eager,
    assert_none_found_wrong,
    compiled,
    kinds,
    left_to_host,
    report_of,
)
from test_own_attention import causal, masked, plain


def operands(queries, keys, dtype=torch.float32, **sizes):
    return attention.operands("cpu", queries, keys, dtype=dtype, **sizes)


def assert_near_float64(result, function, args):
    if result.dtype != torch.float32:
        return attention.assert_near_float64(result, function, args)
    exact = function(*(x.double() if x.is_floating_point() else x for x in args))
    assert_as_accurate(result, function(*args), exact)


def assert_is_one_chain(report):
    assert [kind for kind in kinds(report) if kind != "loop"] == ["template"]
    assert report["steps"][-1]["name"].startswith("chain")


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("name", attention.CASES)
def test_scores_never_reach_memory(name, dtype):
    function, complete, sizes = attention.CASES[name]
    args = complete(*operands(**sizes | {"dtype": dtype}))
    assert_is_one_chain(report_of(function, *args))
    assert_near_float64(compiled(function, strict=True)(*args), function, args)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
def test_heads_need_no_alignment(dtype):
    args = operands(35, 141, dtype, size=37, value_size=301, key_heads=2)
    assert_is_one_chain(report_of(plain, *args))
    assert_near_float64(compiled(plain, strict=True)(*args), plain, args)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_every_blocking_passes_the_tuners_check(dtype, one_thread):
    args = attention.with_padding(*operands(3, 300, dtype, key_heads=2))
    assert_none_found_wrong(report_of(masked, *args, tune="full", choices="template"))


@pytest.mark.parametrize(("queries", "value_size"), [(1, 123), (2, 56), (3, 24), (4, 256)])
def test_few_queries_read_the_values_in_place(queries, value_size):
    args = operands(queries, 333, value_size=value_size)
    choices = report_of(plain, *args)["regions"][-1]["choices"]
    assert any(c["chosen"] and c["name"].endswith("few_rows_streamed") for c in choices)
    assert_near_float64(compiled(plain, strict=True)(*args), plain, args)


@pytest.mark.parametrize("target", ["cpu:avx2", "cpu:generic"])
def test_narrower_vectors(target):
    if target == "cpu:avx2" and not torch.backends.cpu.get_cpu_capability().startswith("AVX"):
        pytest.skip("needs AVX2")
    args = operands(141, 275, size=20, key_heads=2)
    assert_near_float64(compiled(causal, strict=True, target=target)(*args), causal, args)


def test_nans_and_infinities_give_eagers_answers():
    q, k, v = operands(140, 300)
    bias = torch.zeros(140, 300)
    bias[1] = bias[2, :-1] = bias[3, 1:] = -math.inf
    bias[4] = bias[5, 290] = math.nan
    bias[6, 7] = math.inf
    bias[7] = torch.finfo(torch.float32).min
    k[0, 0, 200, 0] = v[1, 1, 299, 3] = math.nan

    def both(q, k, v, bias):
        by_hand = (k.flip(2) @ q.mT).mT.add(bias).softmax(-1) @ v
        return masked(q, k, v, bias), by_hand

    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        wanted = both(q, k, v, bias)
    got = compiled(both, strict=True)(q, k, v, bias)
    torch.testing.assert_close(got, wanted, equal_nan=True, atol=1e-4, rtol=1e-4)
    assert not got[0][2, :, 1].any() and got[1][2, :, 1].isnan().all()


@pytest.mark.parametrize("function", [causal, attention.soft_capped])
def test_one_sample_with_one_key_head_is_a_chain_with_a_block_mask(function):
    args = [x[:1] for x in operands(300, 300, key_heads=1)]
    report = report_of(function, *args)
    assert_is_one_chain(report)
    assert "loop" in kinds(report)
    assert_near_float64(compiled(function, strict=True)(*args), function, args)


def test_hidden_blocks_are_never_read():
    q, k, v = operands(260, 640)
    position = torch.arange(640)
    mask = (position < 100) | (position >= 515)
    wanted = masked(q, k, v, mask[None])
    k[:, :, 128:512] = v[:, :, 128:512] = math.nan
    torch.testing.assert_close(compiled(masked, strict=True)(q, k, v, mask[None]), wanted)


def by_log_sum_exp(scores, is_hidden):
    total = scores.logsumexp(-1, keepdim=True)
    return (scores - total).exp(), total


def with_zero_sink(scores, is_hidden):
    return (F.pad(scores, (1, 0)).softmax(-1)[..., 1:],)


SOFTMAXES = {
    "less_the_maximum": lambda x, _: ((x - x.amax(-1, keepdim=True)).softmax(-1),),
    "nan_to_num": lambda x, _: (x.softmax(-1).nan_to_num(),),
    "masked_again": lambda x, is_hidden: (x.softmax(-1).masked_fill(is_hidden, 0),),
    "by_log_sum_exp": by_log_sum_exp,
    "with_zero_sink": with_zero_sink,
}


@pytest.mark.parametrize("name", SOFTMAXES)
def test_other_spellings_of_the_softmax_give_eagers_answers_in_one_kernel(name):
    def f(q, k, v, bias, is_hidden):
        scores = (q @ k.mT + bias).masked_fill(is_hidden, -math.inf)
        weights, *more = SOFTMAXES[name](scores, is_hidden)
        return weights @ v, *more

    bias, is_hidden = torch.zeros(9, 200), torch.arange(200).repeat(9, 1) > 150
    bias[1], bias[2, 5], bias[3, 5], is_hidden[4] = -math.inf, math.inf, math.nan, True
    args = *operands(9, 200, size=8), bias, is_hidden
    assert_is_one_chain(report_of(f, *args))
    assert_matches_eager(f, *args, strict=True, tolerance={"atol": 1e-4, "rtol": 1e-4})


LOWEST = torch.finfo(torch.float32).min


def lowered_by_tensor(q, k, v, mask, first_key):
    return masked(q, k, v, mask)


def lowered_by_positions(q, k, v, mask, first_key):
    is_padding = torch.arange(k.size(2)) < first_key
    is_hidden = (attention.distances(q, k) < 0) | is_padding
    return (q @ k.mT).masked_fill(is_hidden, LOWEST).softmax(-1) @ v


@pytest.mark.parametrize("function", [lowered_by_tensor, lowered_by_positions])
def test_the_lowest_number_hides_a_block_unless_a_row_has_nothing_else(function):
    q, k, v = operands(300, 600, size=8)
    first_key = torch.tensor([0, 5, 140])[:, None, None, None]
    is_hidden = (attention.distances(q, k) < 0) | (torch.arange(600) < first_key)
    masks = torch.where(is_hidden, LOWEST, 0), first_key
    wanted = function(q, k, v, *masks)
    v[0, :, 384:] = math.nan  # the other samples' first rows take the mean of all the values
    got = compiled(function, strict=True)(q, k, v, *masks)
    torch.testing.assert_close(got, wanted, atol=1e-4, rtol=1e-4)


def test_threads_do_not_change_the_bits():
    args = [x[:1, :1] for x in operands(200, 400)]
    results = []
    threads = torch.get_num_threads()
    try:
        for count in (1, 5):
            torch.set_num_threads(count)
            torch.compiler.reset()
            results.append(compiled(causal, strict=True)(*args))
    finally:
        torch.set_num_threads(threads)
    assert torch.equal(*results)


def test_a_new_length_needs_no_new_kernel():
    def sources(length):
        args = operands(length, length, key_heads=2)
        for x in args:
            torch._dynamo.mark_dynamic(x, 2)
        assert_near_float64(compiled(causal, strict=True)(*args), causal, args)
        return report_of(causal, *args)["sources"]

    assert sources(300) == sources(385) == sources(640)


SHAPES = {
    "two_axes": [(9, 16), (140, 16), (140, 8), (9, 140)],
    "three_axes": [(3, 9, 16), (3, 140, 16), (3, 140, 8), (3, 1, 140)],
    "five_axes": [(2, 3, 4, 9, 16), (2, 1, 4, 140, 16), (2, 1, 4, 140, 8), (3, 1, 9, 140)],
    "shared_queries": [(1, 4, 9, 16), (2, 4, 140, 16), (2, 4, 140, 8), (9, 140)],
    "shared_keys": [(2, 4, 9, 16), (140, 16), (140, 8), (2, 1, 1, 140)],
}


@pytest.mark.parametrize("name", SHAPES)
def test_operands_have_any_rank_and_are_broadcast(name):
    *args, mask = (torch.randn(shape) for shape in SHAPES[name])
    assert_is_one_chain(report_of(attention.sdpa, *args, mask > 0))
    assert_matches_eager(attention.sdpa, *args, mask > 0, strict=True)


def test_autocast_rounds_the_mask_though_the_operands_need_no_cast():
    def f(*args):
        with torch.autocast("cpu"):
            return masked(*args)

    mask = torch.zeros(9, 20)
    mask[3] = torch.finfo(torch.float32).min  # which bf16 takes for minus infinity
    assert not compiled(f, strict=True)(*operands(9, 20, torch.bfloat16), mask)[:, :, 3].any()


@torch.no_grad()
def test_the_multi_head_module_has_no_host_call():
    module = torch.nn.MultiheadAttention(32, 2, dropout=0.5).eval()

    def f(x, memory, padding):
        return module(x, memory, memory, padding, need_weights=False)[0]

    args = torch.randn(9, 2, 32), torch.randn(140, 2, 32), torch.randn(2, 140) > 0
    assert_matches_eager(f, *args, strict=True)


@pytest.mark.parametrize("returns_weights", [True, False])
def test_scores_are_rounded_only_if_the_weights_are_returned(returns_weights):
    def f(q, k, v):
        weights = (q @ k.mT * 0.5).softmax(-1)
        return (weights @ v, weights.mean(1)) if returns_weights else (weights @ v,)

    # The products are 1024 and 1026, which bf16 takes for 1024.
    q, k, v = torch.zeros(3, 1, 2, 2, 8, dtype=torch.bfloat16)
    q[..., 0], q[..., 1], k[..., 0], k[..., 1, 1], v[..., 1, :] = 32, 2, 32, 1, 1
    reference = f(q, k, v) if returns_weights else f(q.float(), k.float(), v.float())
    assert reference[0].max().item() == pytest.approx(0.5 if returns_weights else 0.731, abs=1e-3)
    got = compiled(f, strict=True)(q, k, v)
    torch.testing.assert_close(got, tuple(x.bfloat16() for x in reference))


@torch.no_grad()
@pytest.mark.parametrize("norm_first", [False, True])
def test_the_encoder_layer_has_no_host_call(norm_first):
    activation = "gelu" if norm_first else "relu"
    layer = torch.nn.TransformerEncoderLayer(
        16, 2, 24, activation=activation, batch_first=True, norm_first=norm_first
    ).eval()
    padding = torch.arange(9) >= torch.tensor([[0], [5], [9]])
    future = torch.nn.Transformer.generate_square_subsequent_mask(9)

    def f(x):
        return layer(x), layer(x, future) if norm_first else layer(x, None, padding)

    assert_matches_eager(f, torch.randn(9, 3, 16).transpose(0, 1), strict=True)


@torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True)
def test_a_batch_that_depends_on_data():
    def f(q, k, v, is_kept):
        return plain(q[is_kept], k[is_kept], v[is_kept])

    assert_matches_eager(f, *operands(9, 20), torch.tensor([True, False, True]))


def test_one_of_pytorchs_attentions_may_feed_the_next():
    def f(q, k, v):
        return plain(plain(q, k, v), k, v)

    assert_matches_eager(f, *operands(3, 16), choices="library")


def test_the_library_keeps_pytorchs_kernel():
    assert left_to_host(report_of(plain, *operands(16, 16), choices="library"))


@torch.no_grad()
@pytest.mark.parametrize(
    ("make_model", "is_padded"), [(small_models.llama, False), (small_models.gpt2, True)]
)
def test_a_transformer_has_no_host_call(make_model, is_padded):
    model, tokens = make_model().eval(), small_models.tokens("cpu")
    mask = torch.arange(12) < torch.tensor([[8], [12]]) if is_padded else None
    report = report_of(lambda x: model(x, attention_mask=mask, use_cache=False)[0], tokens)
    assert not left_to_host(report)
