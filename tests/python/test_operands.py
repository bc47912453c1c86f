"""Operand programs and chains of products: one step on the CPU, with eager's answer."""

import pytest
import torch
import torch.nn.functional as F

from comparison import (
    assert_matches_eager,
    assert_none_found_wrong,
    assert_runs_alike,
    compiled,
    kinds,
    report_of,
    whole,
)


def numbers(*shape, dtype=torch.float32):
    return whole("cpu", *shape, dtype=dtype)


def packed(*shape, dtype=torch.uint8):
    limits = torch.iinfo(dtype)
    return torch.randint(limits.min, limits.max, shape, dtype=dtype)


def int8_linear(x, w, s):
    return F.linear(x, (w.float() - 3) * s)


def int8_by_groups(x, w, s, zero):
    return x @ ((w.unflatten(1, (-1, 16)) - zero) * s).flatten(1).T


def int4_interleaved(x, w, s):
    return F.linear(x, (torch.stack([w & 15, w >> 4], -1).flatten(1).float() - 8) * s)


def int4_by_arithmetic(x, w):
    return F.linear(x, torch.cat([w % 16, w // 16], 1).float())


def int4_in_words(x, w):
    return x @ ((w[:, None] >> torch.arange(0, 32, 4)[:, None]) & 15).flatten(0, 1).float()


def narrow_mlp(x, a, b):
    return (x @ a).tanh() @ b


def three_layers(x, a, a_bias, b, b_bias, c):
    return F.linear(F.linear(F.linear(x, a, a_bias).relu(), b, b_bias).relu(), c)


def attention(q, k, v):
    return (q @ k.mT / 8).softmax(-1) @ v


def int8_arguments(rows):
    return numbers(rows, 200), packed(75, 200, dtype=torch.int8), numbers(75, 1) / 4


def mlp_arguments(rows):
    return numbers(rows, 40) / 8, numbers(40, 33) / 8, numbers(33, 17)


CASES = {
    "int8": lambda: (int8_linear, *int8_arguments(37)),
    "int8_by_groups": lambda: (
        int8_by_groups,
        numbers(1, 96),
        packed(50, 96, dtype=torch.int8),
        numbers(50, 6, 1),
        numbers(50, 6, 1),
    ),
    "int4_interleaved": lambda: (int4_interleaved, numbers(3, 70), packed(33, 35), numbers(33, 1)),
    "int4_by_arithmetic": lambda: (int4_by_arithmetic, numbers(40, 64), packed(24, 32)),
    "int4_in_words": lambda: (int4_in_words, numbers(5, 48), packed(6, 40, dtype=torch.int32)),
    "padded_left": lambda: (lambda x, w: F.pad(x, (3, 7)) @ w, numbers(21, 30), numbers(40, 19)),
    "gathered_left": lambda: (
        lambda table, tokens, x, w: torch.cat([table[tokens], x], 1) @ w,
        numbers(9, 20),
        torch.randint(9, (35,)),
        numbers(35, 5),
        numbers(25, 48),
    ),
    "narrow_mlp": lambda: (narrow_mlp, *mlp_arguments(70)),
    "three_layers": lambda: (
        three_layers,
        *(numbers(*shape) for shape in [(2, 25, 16), (31, 16), (31,), (8, 31), (8,), (5, 8)]),
    ),
    "attention": lambda: (attention, numbers(3, 19, 16), numbers(3, 45, 16), numbers(3, 45, 8)),
}
TOLERANCE = {"atol": 1e-4, "rtol": 1e-4}


@pytest.mark.parametrize("name", CASES)
def test_it_is_one_step(name):
    function, *args = CASES[name]()
    assert kinds(report_of(function, *args, choices="template")) == ["template"]
    assert_matches_eager(function, *args, choices="template", tolerance=TOLERANCE)


def test_a_dequantized_weight_is_never_stored():
    x, w, s = numbers(2, 2048), packed(2048, 2048, dtype=torch.int8), numbers(2048, 1)
    assert report_of(int8_linear, x, w, s, choices="template")["arena_bytes"] < w.nbytes


def two_bits_with_zero_points(x, w, s):
    values = (w[..., None] >> torch.arange(0, 8, 2, dtype=torch.uint8)) & 3
    return F.linear(x, ((values.view(len(w), -1, 64) - 1.0) * s).flatten(1))


def signed_nibbles(x, w, s):
    """The shift left, the negation and the sum all wrap."""
    values = torch.stack([(w << 4) >> 4, -w + 100], -1).flatten(1)
    return F.linear(x, values.to(x.dtype)) * s.T


def through_a_table(x, w, table):
    return F.linear(x, table[torch.stack([(w * 17) >> 4, ~w & 15], -1).flatten(1).long()])


UNPACKINGS = {
    two_bits_with_zero_points: lambda: (numbers(7, 128), packed(21, 32), numbers(21, 2, 1)),
    signed_nibbles: lambda: (numbers(2, 3, 96), packed(9, 48, dtype=torch.int8), numbers(9, 1)),
    through_a_table: lambda: (numbers(64, 5).T, packed(18, 32), numbers(16)),
}


@pytest.mark.parametrize("function", UNPACKINGS)
def test_neighbours_along_k_may_share_a_byte(function, one_thread):
    args = UNPACKINGS[function]()
    assert kinds(report_of(function, *args, choices="template")) == ["template"]
    assert torch.equal(compiled(function, choices="template")(*args), function(*args))
    assert_none_found_wrong(report_of(function, *args, choices="template", tune="full"))


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2, torch.int8], ids=str)
def test_every_byte_is_a_weight_in_bf16(dtype):
    def f(x, w):
        return F.linear(x, w.to(x.dtype))

    w = torch.zeros(256, 32, dtype=torch.uint8)
    w[:, 19] = torch.arange(256)
    args = torch.ones(1, 32, dtype=torch.bfloat16), w.view(dtype)
    assert kinds(report_of(f, *args, choices="template")) == ["template"]
    assert_matches_eager(f, *args, choices="template", tolerance={"atol": 0, "rtol": 0})


@pytest.mark.parametrize(
    ("function", "arguments"), [(int8_linear, int8_arguments), (narrow_mlp, mlp_arguments)]
)
def test_the_rows_may_change(function, arguments):
    run = compiled(function, dynamic=True, choices="template")
    for rows in (2, 67):
        assert_runs_alike(run, function, *arguments(rows), **TOLERANCE)


@pytest.mark.parametrize(
    ("name", "family"), [("int8", "stored_operands"), ("narrow_mlp", "unchained")]
)
def test_storing_the_operand_stays_a_choice(name, family):
    (region,) = report_of(*CASES[name]())["regions"]
    legal = {choice["name"].split(":")[0] for choice in region["choices"] if not choice["rejected"]}
    assert {"fused", family} <= legal


@pytest.mark.parametrize(
    ("name", "reason"), [("int8", "computes an operand"), ("narrow_mlp", "a chain")]
)
def test_a_target_without_the_form_says_so_and_stores_the_operand(name, reason):
    report = report_of(*CASES[name](), target="cuda:sm_90a")
    assert len(report["regions"]) == 2
    assert any(reason in refusal["reason"] for refusal in report["refusals"])


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int8, torch.int32, torch.int64])
def test_shifts_take_every_count(dtype, device):
    def f(x, counts):
        last = torch.iinfo(dtype).bits - 1
        return x >> counts, x << counts, *(y for n in (0, 3, last) for y in (x >> n, x << n))

    x = packed(40, 1, dtype=dtype).to(device)
    args = x, torch.arange(-2, 70).to(device, dtype)
    assert "host" not in kinds(report_of(f, *args))
    assert_matches_eager(f, *args)
