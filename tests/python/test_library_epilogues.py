"""The backward pass of a GELU, and the gradient of the bias before it, as one call of cuBLASLt."""

import pytest
import torch

from comparison import assert_as_accurate, compiled, kinds, needs_gpu, product_kinds, report_of

each_dtype = pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)


def gradient(dy, w, h, approximate="tanh"):
    return (torch.ops.aten.gelu_backward(dy @ w, h, approximate=approximate),)


def followed_by(reduction):
    def function(dy, w, h):
        (dh,) = gradient(dy, w, h)
        return dh, reduction(dh)

    return function


with_bias_sum = followed_by(lambda dh: dh.sum(0))
each_epilogue = pytest.mark.parametrize(
    "function", [gradient, with_bias_sum], ids=["dgelu", "dgelu_bgrad"]
)


def operands(device="cpu", dtype=torch.bfloat16, batch=(), rows=520, columns=384, k=256):
    dy = torch.randn(*batch, rows, k)
    w = torch.randn(*batch, k, columns) / k**0.5
    h = torch.randn(*batch, rows, columns) * 2
    return [tensor.to(device, dtype) for tensor in (dy, w, h)]


def library_steps(function, args, target="cuda:sm_90a"):
    return kinds(report_of(function, *args, target=target, choices="library"))


@each_dtype
@each_epilogue
def test_is_one_library_step(function, dtype):
    assert library_steps(function, operands(dtype=dtype)) == ["library"]


def test_a_matrix_is_added_in_place():
    assert library_steps(lambda dy, w, h: h.add_(dy @ w), operands()) == ["library"]


REFUSED = {
    "erf": (lambda *args: gradient(*args, approximate="none"), {}),
    "scaled": (lambda *args: gradient(*args)[0] * 1.001, {}),
    "broadcast_argument": (lambda dy, w, h: gradient(dy, w, h[:1].expand_as(h)), {}),
    "in_place": (lambda dy, w, h: h.copy_(gradient(dy, w, h)[0]), {}),
    "sum_over_columns": (followed_by(lambda dh: dh.sum(1)), {}),
    "sum_over_some_rows": (followed_by(lambda dh: dh.view(2, 260, -1).sum(1)), {}),
    "sum_of_squares": (followed_by(lambda dh: (dh * dh).sum(0)), {}),
    "sum_in_f32": (followed_by(lambda dh: dh.sum(0, dtype=torch.float32)), {}),
    "maximum": (followed_by(lambda dh: dh.amax(0)), {}),
    "batch": (followed_by(lambda dh: dh.sum(1)), {"batch": (2,)}),
    "f32": (with_bias_sum, {"dtype": torch.float32}),
    "unaligned": (with_bias_sum, {"columns": 380}),
}


@pytest.mark.parametrize(("function", "sizes"), REFUSED.values(), ids=REFUSED.keys())
def test_anything_else_needs_a_loop(function, sizes):
    assert set(library_steps(function, operands(**sizes))) == {"library", "loop"}


@pytest.mark.skipif("library" not in product_kinds("cpu"), reason="needs oneDNN")
@each_epilogue
def test_onednn_leaves_it_to_a_loop(function):
    assert "loop" in library_steps(function, operands(dtype=torch.float32), target="cpu")


@needs_gpu
@each_dtype
@each_epilogue
def test_is_as_accurate_as_eager(function, dtype):
    args = operands("cuda", dtype)
    assert library_steps(function, args, target="cuda") == ["library"]
    run = compiled(function, choices="library")
    exact = function(*(tensor.double() for tensor in args))
    for results in zip(run(*args), function(*args), exact, strict=True):
        assert_as_accurate(*results)

    args[2][7, 3:6] = torch.tensor([torch.nan, torch.inf, -torch.inf])
    for got, want in zip(run(*args), function(*args), strict=True):
        assert torch.equal(got.isnan(), want.isnan())


@needs_gpu
@each_dtype
@each_epilogue
def test_is_timed_and_not_rejected(function, dtype):
    report = report_of(function, *operands("cuda", dtype), tune="full", choices="library")
    (region,) = report["regions"]
    fused = [choice for choice in region["choices"] if choice["name"].startswith("library:")]
    assert any(choice["microseconds"] for choice in fused), region["choices"]
    assert not any(choice["rejected"] for choice in fused), fused
