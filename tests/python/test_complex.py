"""Complex arithmetic as pairs of reals, and views with another dtype."""

import math

import pytest
import torch
import torch.nn.functional as F

from comparison import (
    assert_matches_eager,
    assert_runs_alike,
    compiled,
    copies,
    kinds,
    left_to_host,
    report_of,
    whole,
)


def numbers(device, *shape, dtype=torch.complex64):
    return torch.randn(shape, dtype=dtype, device=device)


def rotate(q, freqs_cis, start):
    """As Llama's reference code writes it."""
    turns = freqs_cis[start : start + q.shape[1]].view(1, q.shape[1], 1, -1)
    pairs = torch.view_as_complex(q.float().reshape(*q.shape[:-1], -1, 2))
    return torch.view_as_real(pairs * turns).flatten(3).type_as(q)


def test_llamas_rotary_embedding_joins_the_product(device):
    def f(x, w, freqs_cis):
        return rotate(F.linear(x, w).view(2, 64, 2, 64), freqs_cis, 3)

    x, w = (whole(device, *shape, dtype=torch.bfloat16) for shape in ((2, 64, 16), (128, 16)))
    args = x, w, numbers(device, 80, 32)
    assert_matches_eager(f, *args, strict=True, choices="template")
    for target in ("cpu", "cuda:sm_90a") if device == "cpu" else ("cuda",):
        assert kinds(report_of(f, *args, choices="template", target=target)) == ["template"]


def test_rotary_embedding_with_changing_lengths_and_its_gradient(device):
    run, table = compiled(rotate, dynamic=True, strict=True), numbers(device, 20, 4)
    for length, start in ((5, 2), (7, 9)):
        q = torch.randn(2, length, 3, 8, device=device, requires_grad=True)
        got, want = run(q, table, start), rotate(q, table, start)
        torch.testing.assert_close(got, want)
        torch.testing.assert_close(*(torch.autograd.grad(y, q, want.detach()) for y in (got, want)))


def arithmetic(a, b, x):
    sums = a + b, a - x, 2j - a, torch.add(a, b, alpha=1 - 2j), -a, a.sum(0), a.mean()
    products = a * b.conj(), a * x, a * (1 + 2j), a / b, x / a, a / 3, a.reciprocal(), a**2, a.exp()
    parts = a.abs(), b.angle(), a.sgn(), a.real * b.imag, torch.polar(x.abs(), a.real)
    return *sums, *products, *parts, torch.complex(x, a.imag), torch.where(x > 0, a, b)


def moves(a, b, x):
    index = torch.arange(2, device=a.device) * 2
    joined = torch.cat([a.conj(), b[None], x[None]], -2), torch.stack([a.t(), a.t() * 2], -1)
    picked = (
        a[index],
        a[:, index],
        a.gather(-1, index[None]),
        a.flip(-1),
        a.unsqueeze(-1).expand(-1, -1, 2) * 2,
    )
    casts = a.to(torch.complex128), x.to(torch.complex64), F.pad(a, (1, 0)), a.split(2, -1)[1] + 1
    return *joined, *picked, *casts, a * torch.tensor(2 - 1j, device=a.device) + torch.ones_like(a)


@pytest.mark.parametrize("function", [arithmetic, moves])
def test_results_and_gradients(function, device):
    args = numbers(device, 5, 3).t(), numbers(device, 5), torch.randn(5, device=device)
    assert_matches_eager(function, *args, strict=True)

    args = [x.requires_grad_() for x in args]
    # On a GPU, PyTorch adds up the gradient of an index, in its fixed order.
    got, want = compiled(function, strict=device == "cpu")(*args), function(*args)
    weights = [torch.randn_like(y).conj() for y in want]
    gradients = (torch.autograd.grad(y, args, weights) for y in (got, want))
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-4)


def test_edges(device):
    parts = torch.tensor(
        [0.0, -0.0, 1e-30, 1.0, -2.0, 89.0, 1e30, math.inf, math.nan], device=device
    )
    z = torch.complex(*torch.meshgrid(parts, parts, indexing="ij"))
    finite = z[2:7, :7]
    assert_matches_eager(lambda z, w: (z.abs(), z.angle(), z == 1, w / w.flip(0)), z, finite)
    # Where a step on the way overflows, eager's own answer differs between devices.
    for function, x in ((lambda z: z * z, z), (torch.exp, finite[:4, :5])):
        torch.testing.assert_close(compiled(function)(x).cpu(), function(x.cpu()), equal_nan=True)


def test_results_share_storage_as_in_eager(device):
    def f(a, x):
        y = a * a
        return (
            y,
            y.real,
            y[1:].conj(),
            y.t(),
            a.imag,
            a.conj(),
            torch.view_as_complex(x),
            torch.view_as_real(y),
        )

    assert_matches_eager(f, numbers(device, 3, 4), torch.randn(3, 2, device=device), strict=True)


def test_conjugated_empty_and_scalar_inputs(device):
    def f(a, empty, scalar):
        return (
            a[1:] * scalar,
            a.conj() + 1,
            empty * scalar,
            empty.sum(),
            scalar.abs(),
            scalar[None] * 2,
        )

    args = numbers(device, 3, 4).conj(), numbers(device, 0, 3), numbers(device)
    torch.testing.assert_close(compiled(f, strict=True)(*args), f(*args))


def test_a_complex_input_is_updated_in_place(device):
    def f(a, b):
        before = a * 2
        a[1].mul_(b)
        return before, a

    assert_matches_eager(f, numbers(device, 3, 4), numbers(device, 4), strict=True)


def test_other_operations_stay_with_the_host(device):
    def f(x, z):
        spectrum = torch.fft.rfft(x * 2) * z
        z.copy_(z.sqrt() * 2)
        return torch.fft.irfft(spectrum.conj()), (spectrum @ spectrum.mH).abs(), spectrum**0.5 + 1

    args = torch.randn(3, 8, device=device), numbers(device, 5)
    assert "aten.mul" not in left_to_host(report_of(f, *args))
    assert_matches_eager(f, *args, tolerance={"rtol": 1e-4, "atol": 1e-4})


NARROW_FLOATS = [torch.float16, torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2]


@pytest.mark.parametrize("dtype", NARROW_FLOATS)
def test_every_bit_pattern_of_a_narrow_float(dtype, device):
    integer = torch.int16 if dtype.itemsize == 2 else torch.uint8

    def f(counted, floats, wide):
        return (
            (counted + 1).view(dtype).float(),
            floats.view(integer) + 1,
            wide.to(dtype).view(integer) + 1,
        )

    bits = torch.arange(256**dtype.itemsize, device=device).to(integer)
    wide = bits.view(dtype).float()
    assert_matches_eager(
        f, bits, bits.view(dtype), wide[wide == wide], strict=True, tolerance={"rtol": 0, "atol": 0}
    )


def test_views_between_dtypes_of_different_sizes(device):
    def f(x, packed):
        y, b = x * 3, packed + 1
        narrowed = [y.view(dtype) + 1 for dtype in (torch.uint8, torch.int16, torch.int32)]
        widened = [b.view(dtype) + 1 for dtype in (torch.int16, torch.int32, torch.int64)]
        return narrowed, widened, y.view(torch.float64) * 2, packed[1:, 8:].view(torch.int32) + 1

    run = compiled(f, dynamic=True, strict=True)
    for rows, words in ((3, 4), (5, 6)):
        packed = torch.randint(256, (rows, 8 * words), dtype=torch.uint8, device=device)
        assert_runs_alike(run, f, torch.randn(rows, 2 * words, device=device), packed)


def test_a_returned_view_shares_storage(device):
    def f(x):
        y = x * 2
        return y, y[1:].view(torch.uint8).t(), y.view(torch.int32) + 1, x[1].view(torch.int16)

    assert_matches_eager(f, whole(device, 3, 6), strict=True)


def test_a_write_through_a_view_is_in_place(device):
    def f(cache, index, rows):
        cache.view(torch.uint8).index_copy_(0, index, rows.to(cache.dtype).view(torch.uint8))

    cache = torch.zeros(9, 16, device=device).to(torch.float8_e5m2)
    args = cache, torch.tensor([4, 1], device=device), whole(device, 2, 16)
    assert_matches_eager(f, *args, strict=True)
    report = report_of(f, *args)
    assert kinds(report) == ["loop"]
    assert not copies(report)
