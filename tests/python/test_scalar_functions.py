"""The rarer functions of numbers, at their edges and between them."""

import math

import pytest
import torch
from torch import special

from comparison import assert_matches_eager, assert_none_found_wrong, compiled, kinds, report_of

EDGES = [
    0.0,
    2.0**-146,
    1e-38,
    1e-20,
    1e-5,
    0.5,
    1 - 2**-24,
    1.0,
    1 + 2**-23,
    2.0,
    5.0,
    8.0,
    88.0,
    90.0,
]
EDGES += [1000.0, 1e10, 1e30, 3e38, math.inf, math.nan]

PRIMITIVES = "tan asin acos atan sinh cosh asinh acosh atanh exp2 log2 log10 erfc lgamma"
FITTED = """
    erfinv erfcx ndtri log_ndtr digamma i0 i0e i1 i1e modified_bessel_k0 modified_bessel_k1
    scaled_modified_bessel_k0 scaled_modified_bessel_k1 bessel_j0 bessel_j1 bessel_y0 bessel_y1
    spherical_bessel_j0
"""


def edges(device, dtype):
    positive = torch.tensor(EDGES, dtype=torch.float64)
    return torch.cat([positive, -positive]).to(device, dtype)


def numbers(device, dtype):
    spread = [torch.rand(200) * 2 - 1, torch.randn(200) * 4, torch.randn(61) * 25]
    return torch.cat([edges(device, dtype), torch.cat(spread).to(device, dtype)])


def assert_close_with_signs(got, want, name, **tolerance):
    torch.testing.assert_close(got, want, equal_nan=True, msg=lambda m: f"{name}: {m}", **tolerance)
    zeros = (got == 0) & (want == 0)
    assert torch.equal(got[zeros].signbit(), want[zeros].signbit()), name


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("names", [PRIMITIVES, FITTED], ids=["primitives", "fitted"])
def test_functions_of_one_number(names, dtype, device):
    functions = {
        name: getattr(torch, name, None) or getattr(special, name) for name in names.split()
    }
    x = numbers(device, dtype)
    results = compiled(lambda x: [f(x) for f in functions.values()], strict=True)(x)
    for (name, function), result in zip(functions.items(), results, strict=True):
        assert_close_with_signs(result, function(x), name)


def test_polygamma(device):
    x = numbers(device, torch.float64)
    x = x[x.abs() < 1e4]
    results = compiled(lambda x: [torch.polygamma(n, x) for n in range(5)], strict=True)(x)
    for order, result in enumerate(results):
        assert_close_with_signs(result, torch.polygamma(order, x), order)


def test_zeta(device):
    powers = torch.tensor([-1, 1, 1.01, 1.5, 2, 3, 7, 40, math.inf, math.nan], device=device)
    starts = torch.tensor([-30.3, -3, -0.75, 0, 1e-3, 0.5, 1, 2, 9.5, 300, math.nan], device=device)
    assert_matches_eager(special.zeta, powers[:, None].double(), starts.double(), strict=True)


@pytest.mark.parametrize("name", ["chebyshev_polynomial", "shifted_chebyshev_polynomial"])
def test_chebyshev_polynomials_up_to_overflow(name, device):
    def f(x, n):
        functions = [getattr(special, f"{name}_{kind}") for kind in "tuvw"]
        return [(function(x, n), function(x, 3)) for function in functions]

    points = [-math.inf, -1e20, -7.5, -1.01, -1, -0.3, 0, 0.5, 0.99, 1, 1.5, 1e20, math.inf]
    x = torch.tensor(points, dtype=torch.float64, device=device)
    n = torch.tensor([-2, -0.5, 0, 1, 2.7, 8, 9, 10, 16, 17, 18, 51, 1000], device=device)
    assert_matches_eager(f, x[:, None], n, strict=True)


def test_logarithms_and_powers_are_exact_at_whole_exponents(device):
    n = torch.arange(-120.0, 121, device=device)
    tens = torch.tensor([10.0**k for k in range(10)], device=device)
    powers, logarithms, digits = compiled(lambda n, p, t: (n.exp2(), p.log2(), t.log10()))(
        n, 2**n, tens
    )
    assert powers.tolist() == [2.0**k for k in range(-120, 121)]
    assert torch.equal(logarithms, n)
    assert torch.equal(digits, tens.log10())
    assert digits.floor().tolist() == list(range(10))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16, torch.float16])
def test_functions_of_two_numbers(dtype, device):
    def f(a, b):
        exact = [a.copysign(b), a.copysign(-0.0), torch.nextafter(a, b), *a.frexp(), a.signbit()]
        return exact, [a.atan2(b), a.hypot(b)]

    a, b = edges(device, dtype)[:, None], edges(device, dtype)
    b = b.nan_to_num(math.nan, math.inf, -math.inf).where(b == b, 3)  # a NaN's sign is not defined
    (exact, close), (want_exact, want_close) = compiled(f, strict=True)(a, b), f(a, b)
    exact[-1], want_exact[-1] = exact[-1][a == a], want_exact[-1][a == a]
    for position, (got, want) in enumerate(zip(exact, want_exact, strict=True)):
        assert_close_with_signs(got, want, position, rtol=0, atol=0)
    for position, (got, want) in enumerate(zip(close, want_close, strict=True)):
        assert_close_with_signs(got, want, position)


def test_ldexp(device):
    x = edges(device, torch.float32)[:, None]
    n = torch.tensor([-400, -150, -20, 0, 3, 127, 200, 400], device=device)
    assert_matches_eager(lambda x, n: (x.ldexp(n), x.ldexp(n / 16)), x, n, strict=True)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64])
def test_shifts_by_any_count(dtype, device):
    limits = torch.iinfo(dtype)
    x = torch.tensor([limits.min, limits.max, limits.min + 5, 0, 1, 77], device=device, dtype=dtype)
    counts = torch.arange(-2, 67, device=device).to(dtype)
    assert_matches_eager(
        lambda x, n: (x << n, x >> n, x >> 3, x << 7, 5 << n), x[:, None], counts, strict=True
    )


def test_the_tuner_accepts_fused_functions(device):
    def f(x, w):
        y = (x @ w).float() / 32
        angles = y.tan().atan() + y.atan2(y.cos()) + y.cosh().lgamma() + y.hypot(y + 1).log2()
        return angles + y.sigmoid().erfinv().copysign(y) + y.frexp()[0]

    x, w = (torch.randint(-1, 2, (128, 128)).to(device, torch.bfloat16) for _ in range(2))
    report = report_of(f, x, w, tune="fast", choices="template")
    assert_none_found_wrong(report)
    assert kinds(report) == ["template"]
    assert_matches_eager(f, x, w, choices="template")
