"""Views cost nothing, outputs share storage as eager's do, and inputs are updated in place."""

import random

import pytest
import torch
import torch.nn.functional as F
import transformers as hf

import small_models
import workloads
from comparison import (
    assert_matches_eager,
    assert_runs_alike,
    compiled,
    copies,
    kinds,
    report_of,
    whole,
)
from rabbet.sharing import guard_sharing, sharing_of


def expanded(device):
    return whole(device, 4, 5, 1, limit=99).expand(4, 5, 6)


def dense(*shape):
    return lambda device: whole(device, *shape, limit=99)


def packed_heads(x):
    return [part.unflatten(-1, (4, 8)).permute(0, 2, 1, 3) for part in x.chunk(3, -1)]


VIEWS = {
    "chain": (lambda x: x.permute(2, 0, 1)[1:, None, ::2].expand(-1, 3, -1, -1), dense(4, 3, 5)),
    "squeeze_and_split": (lambda x: x.squeeze(1).view(2, 2, 6), dense(4, 1, 6)),
    "merge_beside_expanded": (lambda x: x.reshape(20, 6), expanded),
    "split_expanded": (lambda x: x.reshape(4, 5, 2, 3), expanded),
    "merge_two_expanded": (lambda x: x[:, :, None].expand(4, 5, 2, 6).flatten(2), expanded),
    "slice_expanded": (lambda x: x[:, :, 1:4], expanded),
    "merge_after_slice": (lambda x: x[:, :2].reshape(2, 10), dense(2, 3, 5)),
    "packed_heads": (packed_heads, dense(2, 7, 96)),
    "forwarded": (lambda x: (x, x.detach(), x.t(), x.t()), dense(3, 4)),
    "diagonal_and_unfold": (lambda x: (x[1:].diagonal(1), x.unfold(1, 3, 2)), dense(6, 7)),
}
COPIES = {
    "across_expanded": (lambda x: x.reshape(40, 3), expanded),
    "into_expanded": (lambda x: x.reshape(4, 30), expanded),
    "across_a_gap": (lambda x: x[:, :2].reshape(4, 5), dense(2, 3, 5)),
    "column_major": (lambda x: x.view(2, 12).t().contiguous().t(), dense(2, 3, 4)),
    "clone": (lambda x: x.clone(), dense(3, 4)),
}


@pytest.mark.parametrize(("function", "make"), VIEWS.values(), ids=VIEWS.keys())
def test_views_alone_have_no_steps(function, make, device):
    assert_matches_eager(function, make(device))
    assert report_of(function, make(device))["steps"] == []


@pytest.mark.parametrize(("function", "make"), COPIES.values(), ids=COPIES.keys())
def test_a_copy_is_one_step_with_a_reason(function, make, device):
    assert_matches_eager(function, make(device))
    report = report_of(function, make(device))
    assert len(report["steps"]) == len(copies(report)) == 1


def test_padding_never_aliases(device):
    assert_matches_eager(lambda x: F.pad(x, (0, 0)), whole(device, 3, 4))


def test_outputs_that_view_one_intermediate_share_one_buffer(device):
    def f(x):
        y = x * 2
        return y.t(), x[1:], y[:, 1::2], y, y.view(-1), y

    assert_matches_eager(f, whole(device, 4, 6))
    (step,) = report_of(f, whole(device, 4, 6))["steps"]
    assert len(step["outputs"]) == 1


def test_a_view_that_also_feeds_computation_stays_shared(device):
    def f(x):
        y = x * 2
        return y, y.t(), y.t() + 1

    assert_matches_eager(f, whole(device, 4, 6))
    assert kinds(report_of(f, whole(device, 4, 6))) == ["loop"]


def test_an_offset_in_an_inputs_storage_stays_where_the_input_moves(device):
    def f(x):
        view = x.as_strided((2, 3), (5, 1), 1)
        return view, view + x.sum(), torch.as_strided_copy(x[1:], (4,), (2,), 30)

    run, storage = compiled(f, strict=True), torch.randn(40, device=device)
    for start in (8, 3, 20):
        assert_runs_alike(run, f, storage[start : start + 6])


def test_as_strided_reads_eagers_layout(device):
    def f(x):
        return (x.t() + 1).as_strided((3, 3), (1, 5), 2) * 2, x[1:].as_strided((2, 2), (2, 1))

    assert_matches_eager(f, whole(device, 5, 4, 6, limit=99)[1], strict=True)


def random_view(rng, shape):
    axis = rng.randrange(len(shape))
    order = rng.sample(range(len(shape)), len(shape))
    start, step = rng.randrange(max(shape[axis] // 2, 1)), rng.choice([1, 1, 2])
    pair = rng.randrange(max(len(shape) - 1, 1))
    return rng.choice(
        [
            lambda x: x.permute(order),
            lambda x: x[(slice(None),) * axis + (slice(start, None, step),)],
            lambda x: x.unsqueeze(axis).expand(*shape[:axis], 2, *shape[axis:]),
            lambda x: x.flatten(pair, min(pair + 1, len(shape) - 1)),
            lambda x: x.unflatten(axis, (2, -1) if shape[axis] % 2 == 0 else (1, -1)),
        ]
    )


def test_random_view_chains_follow_eager(device):
    rng = random.Random(0)
    x = whole(device, 5, 9, 7, limit=999)[1:, 1::2, :6]
    chains = []
    for _ in range(16):
        chain, y = [], x
        for _ in range(4):
            chain.append(random_view(rng, tuple(y.shape)))
            y = chain[-1](y)
        chains.append(chain)

    def f(x):
        results, computed = [], x + 1
        for i, chain in enumerate(chains):
            y = computed if i % 2 else x
            for view in chain:
                y = view(y)
            results.append(y)
        return results

    assert_matches_eager(f, x, strict=True)


def test_a_product_takes_and_gives_views_in_place(device):
    def f(x, w):
        return [head.contiguous() for head in packed_heads(F.linear(x[:, :, :16], w))]

    args = whole(device, 2, 8, 24, dtype=torch.bfloat16), whole(device, 96, 16).bfloat16()
    assert_matches_eager(f, *args, choices="template")
    assert copies(report_of(f, *args, choices="template")) == []


def test_an_update_keeps_the_inputs_layout_and_is_never_a_view(device):
    def f(x, y):
        x.copy_(y.t())

    assert_matches_eager(f, whole(device, 4, 12)[:, ::2], whole(device, 6, 4), strict=True)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.copy_(x.t().clone()),
        lambda x: x[1:].copy_(x[:-1].clone()),
        lambda x: x.sub_(x.sum(0)),
    ],
    ids=["transpose", "shift", "reduction"],
)
def test_an_update_that_overlaps_its_reads(function, device):
    assert_matches_eager(function, whole(device, 70, 70), strict=True)


def test_inputs_that_swap(device):
    def f(a, b):
        old = a.clone()
        a.copy_(b)
        b.copy_(old)

    assert_matches_eager(f, whole(device, 33), whole(device, 33), strict=True)


def test_inputs_that_overlap_each_other(device):
    def f(a, b):
        a.mul_(2)
        return a + b

    pool = whole(device, 12)
    assert_matches_eager(f, pool[:8], pool[4:])


def bump_then_multiply(a, b):
    a.add_(1)
    return a * b


@pytest.mark.parametrize(
    ("traced", "later"),
    [
        (lambda x: (x[:4], x[4:8]), lambda x: (x[:4], x[2:6])),
        (lambda x: (x[:4].clone(), x[:4]), lambda x: (x[:4], x[:4])),
        (lambda x: (x[:4], x[2:6]), lambda x: (x[:4], x[1:5])),
        (lambda x: (x[::2], x[1::2]), lambda x: (x[1::2], x[::2])),
        (lambda x: (x[:4], x[2:6]), lambda x: x.repeat(2).unfold(0, 4, 2).unbind()[:2]),
    ],
    ids=["apart", "separate", "shifted", "interleaved", "larger_base"],
)
def test_inputs_that_overlap_otherwise_than_when_traced(traced, later, device):
    run = compiled(bump_then_multiply, dynamic=False)
    assert_runs_alike(run, bump_then_multiply, *traced(whole(device, 12)))
    with pytest.warns(RuntimeWarning, match="shares memory with another"):
        assert_runs_alike(run, bump_then_multiply, *later(whole(device, 12)))


@pytest.mark.filterwarnings("error:rabbet")
def test_rows_of_one_buffer_stay_compiled(device):
    run, rows = compiled(bump_then_multiply), whole(device, 3, 8)
    for a, b in ((0, 1), (2, 0)):
        assert_runs_alike(run, bump_then_multiply, rows[a], rows[b])


@pytest.mark.filterwarnings("error:rabbet")
def test_columns_of_one_buffer_stay_compiled(device):
    run = compiled(bump_then_multiply, dynamic=True)
    for width in (6, 10):
        assert_runs_alike(run, bump_then_multiply, *whole(device, 3, width).chunk(2, -1))
    for layer in whole(device, 3, 4, 2, 8):
        assert_runs_alike(run, bump_then_multiply, layer[:, 0], layer[:, 1])


@pytest.mark.filterwarnings("error:rabbet")
def test_inputs_that_are_only_read_may_come_to_overlap(device):
    def f(total, a, b):
        return total.copy_(a + b)

    run, x = compiled(f), whole(device, 12)
    assert_runs_alike(run, f, x[:4], x[4:8], x[8:])
    assert_runs_alike(run, f, x[:4], x[4:8], x[6:10])


@pytest.mark.filterwarnings("ignore:rabbet")
def test_blocks_of_columns_that_overlap_in_other_rows(device):
    x = whole(device, 4, 8)
    assert_matches_eager(bump_then_multiply, x[:-1, :4], x[1:, :4])


def test_no_overlap_of_random_views_is_missed():
    pool, choose = torch.zeros(512, dtype=torch.uint8), random.Random(0)
    sharing = sharing_of([pool, pool], [True, False])
    call = guard_sharing(lambda *_: "apart", lambda *_: "may meet", sharing)

    def view():
        base = pool.view(choose.choice([torch.uint8, torch.int16]))
        shape, strides = choose.choices(range(4), k=2), choose.choices([0, 1, 2, 4, 8, 12], k=2)
        return base.as_strided(shape, strides, choose.randrange(12))

    verdicts = []
    with pytest.warns(RuntimeWarning):
        for _ in range(3000):
            a, b = view(), view()
            pool.zero_()
            a.fill_(-1 if a.dtype.is_signed else 255)
            verdicts.append((call(a, b), bool(b.any())))
    assert set(verdicts) - {("may meet", False)} == {("apart", False), ("may meet", True)}


def test_every_element_sees_one_update_of_a_scalar(device):
    def f(counter, x):
        return x + counter.add_(1)

    args = torch.zeros((), device=device), torch.zeros(4_194_304, device=device)
    assert_matches_eager(f, *args, strict=True)


@pytest.mark.parametrize(
    "write",
    [
        lambda cache, token, at: cache.index_copy_(1, at, token),
        lambda cache, token, at: cache[:, 3:4].copy_(token),
        lambda cache, token, at: cache[:, 3].copy_(token[:, 0]),
    ],
    ids=["index_copy", "slice", "select"],
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_a_cache_write_touches_only_its_rows(write, dtype, device):
    def f(cache, token, at):
        write(cache, token * 2, at)
        return cache

    cache, token = (whole(device, 2, length, 16, dtype=dtype) for length in (4096, 1))
    args = cache, token, torch.tensor([3], device=device)
    run = compiled(f, strict=True)
    assert_runs_alike(run, f, *args)
    report = report_of(f, *args)
    assert (len(report["steps"]), report["arena_bytes"], copies(report)) == (1, 0, [])


def test_decoding_copies_no_static_cache(device):
    model = small_models.llama().to(device, torch.bfloat16).eval()
    cache = hf.StaticCache(model.config, max_cache_len=4096)

    def step(tokens):
        return model(tokens, past_key_values=cache).logits

    with torch.no_grad():
        step(small_models.tokens(device))
        report = report_of(step, small_models.tokens(device, 1))
    writers = [s for s in report["steps"] if any("2, 4096, 16]" in out for out in s["outputs"])]
    assert 0 < len(writers) <= 2 * model.config.num_hidden_layers
    assert copies(report) == []


@pytest.mark.parametrize("name", ["llama_layer_short", "bert_layer"])
def test_no_step_of_a_layer_only_copies(name, device):
    function, args = workloads.WORKLOADS[name][1](workloads.Maker(device))
    assert copies(report_of(function, *args)) == []


def test_the_arena_does_not_grow_with_depth(device):
    def arena_bytes(layers):
        def f(x, up, down):
            for _ in range(layers):
                x = x + (x @ up).relu() @ down
            return x

        args = whole(device, 32, 16), whole(device, 16, 64), whole(device, 64, 16)
        return report_of(f, *args)["arena_bytes"]

    assert 0 < arena_bytes(24) <= 2 * arena_bytes(2)
