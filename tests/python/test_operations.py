"""Lowered operations and dtypes. Each function holds many, so that they share a few kernels."""

import pytest
import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from comparison import assert_as_accurate, assert_matches_eager, compiled, whole

INF, NAN = float("inf"), float("nan")
SPECIAL = [NAN, INF, -INF, 0.0, -0.0, 0.5, -0.5, 1.0, -1.0, 1.5, 2.5, -2.5, 30.0, -30.0]


def floats(device, dtype):
    return torch.cat([torch.tensor(SPECIAL), torch.randn(23) * 3]).to(device, dtype)


def unary(x):
    names = "neg abs floor ceil trunc round frac sign sqrt rsqrt reciprocal exp expm1 log log1p"
    names += " sin cos tanh erf sigmoid relu isnan isinf nan_to_num logical_not"
    powers = [x**exponent for exponent in (0, 1, 2, 3, -1, -2, 0.5, -0.5, 1.7)]
    return [getattr(torch, name)(x) for name in names.split()], powers, 2**x


def binary(a, b):
    return (
        (a + b, a - b, a * b, a / b, a // b, a % b, a.fmod(b), a**b, a.add(b, alpha=2), 1 - a),
        (a.maximum(b), a.minimum(b), a.clamp(-1, 2), a.clamp(min=b), a.masked_fill(a > b, 0.1)),
        (a == b, a != b, a < b, a <= b, a > b, a >= b, a.logical_and(b), a.where(a < b, b)),
    )


def activations(x):
    simple = (F.gelu, F.silu, F.elu, F.softplus, F.leaky_relu, F.relu, torch.tanh, torch.sigmoid)
    rarer = (F.mish, F.hardtanh, F.hardsigmoid, F.hardswish)
    return [f(x) for f in simple + rarer] + [F.gelu(x, approximate="tanh")]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16], ids=str)
def test_unary_on_special_values(dtype, device):
    assert_matches_eager(unary, floats(device, dtype), strict=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
def test_binary_on_special_values(dtype, device):
    x = torch.tensor(SPECIAL, device=device, dtype=dtype)
    assert_matches_eager(binary, x[:, None], x.clone(), strict=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_activations(dtype, device):
    x = (torch.randn(301) * 4).to(device, dtype)
    results = compiled(activations, strict=True)(x)
    for three in zip(results, activations(x), activations(x.double()), strict=True):
        assert_as_accurate(*three)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int8, torch.int32, torch.int64], ids=str)
def test_integers_wrap_and_divide(dtype, device):
    def f(a, b):
        arithmetic = a + b, a - b, a * b, -a, a.abs(), a**3, a + 100, a.sign(), a / b
        division = a // b, a % b, a.fmod(b), a.div(b, rounding_mode="trunc")
        return arithmetic, division, (~a, a & b, a | 5, a ^ b, a < b, a > 0.5, a.clamp(1, 9))

    limits = torch.iinfo(dtype)
    a = torch.tensor([limits.min, limits.max, 0, 1, 7, -7, 100]).to(device, dtype)
    b = torch.tensor([limits.max, 1, 2, -3, 5]).to(device, dtype)
    assert_matches_eager(f, a[:, None], b, strict=True)


def test_booleans(device):
    def f(a, b):
        pointwise = a + b, a * b, a ^ b, ~a, a < b, a + 1, a * 0.5, a.maximum(b)
        return pointwise, a.sum(1), a.any(1), a.all(1), a.amax(1)

    a, b = (torch.rand(9, 5, device=device) < 0.6 for _ in range(2))
    assert_matches_eager(f, a, b, strict=True)


def test_type_promotion(device):
    def f(half, bfloat, small, large, scalar):
        mixed = half + bfloat, small + large, small * half, small * 2.5, large / large, small.sqrt()
        compared = bfloat == 0.1, bfloat < scalar, large == 2**24 + 1, small < large
        return mixed, compared, bfloat * scalar, small + scalar, torch.where(small > 0, half, 0.1)

    assert_matches_eager(
        f,
        torch.tensor([0.5, 3.0, -7.0], device=device, dtype=torch.float16),
        torch.tensor([0.1, 0.25, 300.0], device=device, dtype=torch.bfloat16),
        torch.tensor([0, 3, 250], device=device, dtype=torch.uint8),
        torch.tensor([2**24, 2**24 + 1, -5], device=device),
        torch.tensor(0.2501, device=device, dtype=torch.float64),
        strict=True,
    )


def test_only_a_change_of_dtype_rounds_the_terms_of_a_total(device):
    def totals(x, y):
        terms = x / y
        chosen = torch.where(x > 0, terms, y)
        return terms.sum(0), chosen.sum(0), terms.cumsum(0), terms.prod(0), terms.cumprod(0)

    x, y = torch.randn(2, 6, 50, device=device).bfloat16()
    for got, exact in zip(compiled(totals)(x, y), totals(x.double(), y.double()), strict=True):
        torch.testing.assert_close(got.double(), exact, atol=1e-5, rtol=2**-8)

    cancelling = torch.tensor([1 + 2**-10, -1], device=device)
    assert compiled(lambda x: x.sum(dtype=torch.bfloat16))(cancelling) == 0


def test_casts_round(device):
    floating = (torch.float8_e4m3fn, torch.float8_e5m2, torch.float16, torch.bfloat16)
    others = (torch.float64, torch.int16, torch.int32, torch.int64, torch.bool)

    def f(x):
        return [x.to(dtype).float() for dtype in floating], [x.to(d) for d in floating + others]

    x = (torch.randn(203) * 10 ** torch.linspace(-4, 2, 203)).to(device)
    assert_matches_eager(f, x, strict=True, tolerance={"atol": 0, "rtol": 0})


def test_fp8_overflows_as_in_eager(device):
    def f(x):
        return [x.to(dtype).float() for dtype in (torch.float8_e4m3fn, torch.float8_e5m2)]

    x = torch.tensor([448, 464, 465, 1e3, 57344, 61439, 61440, torch.inf, torch.nan], device=device)
    assert_matches_eager(f, torch.cat((x, -x)), strict=True, tolerance={"atol": 0, "rtol": 0})


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2])
def test_fp8_arithmetic_is_rounded(dtype):
    x = torch.tensor([1.125, 3.25, 20, 320]).to(dtype)
    assert_matches_eager(lambda x: (x * x).float(), x, tolerance={"atol": 0, "rtol": 0})


def test_a_threshold_that_sixteen_bits_cannot_hold(device):
    x = torch.tensor([0.0996, 0.1, 0.1006], device=device).bfloat16()
    assert_matches_eager(lambda x: F.threshold(x, 0.1, 7), x, strict=True)


def test_the_gradient_of_log_softmax_as_an_operation(device):
    def f(gradient, x):
        return torch._log_softmax_backward_data(gradient, x.log_softmax(1), 1, x.dtype)

    assert_matches_eager(f, *torch.randn(2, 5, 19, device=device), strict=True)


def test_filled_numbers_are_rounded(device):
    def f(x):
        filled = torch.full_like(x, 0.1), x.masked_fill(x > 0, 0.3), F.pad(x, (1, 0), value=0.3)
        return [y.float() for y in filled]

    x = whole(device, 9, dtype=torch.bfloat16)
    assert_matches_eager(f, x, strict=True, tolerance={"atol": 0, "rtol": 0})


@pytest.mark.parametrize("dim", [0, -1, (0, 2)], ids=str)
def test_reductions(dim, device):
    def f(x):
        moments = x.sum(dim), x.mean(dim), x.var(dim), x.std(dim, correction=0), x.norm(dim=dim)
        return moments, x.amax(dim), x.amin(dim, keepdim=True), x.logsumexp(dim)

    assert_matches_eager(f, torch.randn(7, 5, 19, device=device), strict=True)


@pytest.mark.parametrize("columns", [64, 37])
def test_any_and_all_down_the_columns(columns, device):
    rare = torch.rand(300, columns, device=device) < 0.003
    assert_matches_eager(lambda x: (x.any(0), (~x).all(0), x.all(0)), rare, strict=True)


def test_reductions_with_indices_and_of_everything(device):
    def f(x):
        return x.max(1), x.min(1), x.argmax(), x.sum(), x.max(), x.clamp(1, 2).prod(1)

    assert_matches_eager(f, whole(device, 6, 21), strict=True)


def test_empty_and_scalar_tensors(device):
    def f(empty, scalar, w):
        of_empty = empty.sum(0), empty.mean(0), empty.softmax(1), empty.t() @ empty, empty @ w
        return of_empty, scalar.softmax(0), scalar.argmax(), torch.cat([empty, w.t()])

    args = whole(device, 0, 4), torch.tensor(2.0, device=device), whole(device, 4, 3)
    assert_matches_eager(f, *args, strict=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_softmax_and_norms(dtype, device):
    def f(x, gain, shift):
        norms = F.layer_norm(x, (70,), gain, shift), F.rms_norm(x, (70,), gain, 1e-6)
        return x.softmax(-1), x.log_softmax(-1), *norms

    args = [torch.randn(shape).to(device, dtype) for shape in ((3, 11, 70), 70, 70)]
    exact = f(*(a.double() for a in args))
    for three in zip(compiled(f, strict=True)(*args), f(*args), exact, strict=True):
        assert_as_accurate(*three)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float64], ids=str)
def test_products(dtype, device):
    def f(a, b, v):
        return torch.baddbmm(v, a, b, beta=2, alpha=-1), a[0] @ v, v @ v

    args = (whole(device, *shape, dtype=dtype) for shape in ((2, 5, 8), (2, 8, 8), (8,)))
    assert_matches_eager(f, *args, strict=True)


def test_indexing(device):
    def f(x, i, j):
        subscripted = x[i], x[:, i, j], x[i, :, j], x[..., j]
        return subscripted, x.index_select(1, j), x.gather(2, j.expand(2, 3, 3)), x.flip(0, 2)

    i, j = torch.tensor([[-1], [2]], device=device), torch.tensor([3, 0, 3], device=device)
    assert_matches_eager(f, whole(device, 4, 5, 6, limit=99), i, j, strict=True)


@pytest.mark.parametrize("dynamic", [False, True])
def test_indexing_that_repeats_rows(dynamic, device):
    def f(x, i, j):
        return x[:, i, j], x[i[:, None] % 2, i, j], F.interpolate(x[None], (7, 9), mode="bilinear")

    x = whole(device, 2, 3, 5, limit=99)
    i = torch.tensor([[2], [-1], [0], [1], [0]], device=device)
    j = torch.tensor([4, -5, 2, 2, 1, 0], device=device)
    tolerance = {"atol": 1e-4, "rtol": 1e-5}
    assert_matches_eager(f, x, i, j, tolerance=tolerance, strict=True, dynamic=dynamic)


def test_scatters(device):
    def f(x, i, rows):
        masked = x.clone()
        masked[x > 0] = 7
        repeated = (i % 2)[:, None].expand(3, 6)
        written = x.index_put((i - 5,), rows), x.index_copy(0, i, rows), masked
        return written, x.index_add(0, i % 2, rows, alpha=2), x.scatter_add(0, repeated, rows)

    i = torch.tensor([4, 0, 2], device=device)
    assert_matches_eager(f, whole(device, 5, 6), i, whole(device, 3, 6), strict=True)


def test_assembly_and_creation(device):
    def f(x):
        y = x.clone()
        y[1:, ::2] = 5
        y[-1] += x[0]
        joined = torch.cat([x, x.long()], 1), torch.stack([x, -x], -1), x.repeat(2, 1, 2)
        made = torch.arange(0.5, 3, 0.5, device=device), torch.eye(4, 5, device=device)
        return y, joined, made, F.pad(x, (2, -1, 0, 1), value=9), x.tril(-1) + x.triu(2)

    assert_matches_eager(f, whole(device, 4, 5), strict=True)


def test_tensor_constants(device):
    def f(x):
        return x * torch.tensor([1.0, 2.0, 3.0], device=device), torch.tensor(5, device=device)

    run, x = compiled(f), whole(device, 2, 3)
    run(x)[1].zero_()
    torch.testing.assert_close(run(x), f(x))


def test_unfused_attention_with_a_row_that_is_all_masked(device):
    q = torch.randn(1, 2, 8, 16, device=device)
    keep = torch.ones(8, 8, dtype=torch.bool, device=device).tril(-1)
    with sdpa_kernel(SDPBackend.MATH):
        assert_matches_eager(
            lambda q, keep: F.scaled_dot_product_attention(q, q, q, keep), q, keep, strict=True
        )


@pytest.mark.parametrize("dtype", [torch.int64, torch.int32, torch.float32])
def test_evenly_spaced_numbers(dtype, device):
    """Eager truncates the ends of a run of integers before it divides the distance."""

    def f(end):
        made = {"dtype": dtype, "device": device}
        return (
            torch.linspace(4.3, 1, 50, **made) + 1,
            torch.linspace(4.3, end, 50, **made),
            torch.logspace(0, 6, 7, **made),
        )

    assert_matches_eager(f, torch.tensor(1, device=device), strict=dtype.is_floating_point)


def test_the_gradient_of_bags_of_bfloat16_embeddings(device):
    table = whole(device, 10, 8, dtype=torch.bfloat16).requires_grad_()
    indices = torch.randint(10, (4, 3), device=device)

    def f(table):
        return F.embedding_bag(indices, table, mode="sum") * 2

    got, want = (torch.autograd.grad(g(table).sum(), table) for g in (compiled(f), f))
    torch.testing.assert_close(got, want, rtol=0, atol=0)
