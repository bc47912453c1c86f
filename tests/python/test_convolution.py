"""Convolutions in Rabbet's own kernels, and when they stay with PyTorch."""

import contextlib

import pytest
import torch
import torch.nn.functional as F
from torch._dynamo.utils import counters

import rabbet
from comparison import (
    assert_as_accurate,
    assert_matches_eager,
    assert_runs_alike,
    compiled,
    copies,
    kinds,
    left_to_host,
    needs_gpu,
    report_of,
    whole,
)
from rabbet import convolution_choice
from rabbet.host_choices import Timing
from test_warm_start import load_ahead, saved_ahead

HOPPER = "cuda:sm_90a"


@pytest.fixture(autouse=True)
def inference():
    with torch.no_grad():
        yield


def channels_last(x):
    return x.contiguous(memory_format=torch.channels_last)


def own_dtype(device):
    return torch.float32 if device == "cpu" else torch.float16


def bottleneck(channels, dtype):
    layers = []
    for inputs, outputs, size in ((channels, 16, 1), (16, 16, 3), (16, channels, 1)):
        norm = torch.nn.BatchNorm2d(outputs)
        for statistic in (*norm.parameters(), norm.running_mean, norm.running_var):
            statistic.uniform_(0.5, 1.5)
        layers += [torch.nn.Conv2d(inputs, outputs, size, padding="same"), norm, torch.nn.ReLU()]
    return torch.nn.Sequential(*layers).to(dtype).eval()


FORMS = {
    "strided and dilated": ((2, 16, 11, 9), (24, 16, 3, 2), {"stride": (2, 3), "dilation": (2, 1)}),
    "odd channels": ((1, 11, 7, 6), (5, 11, 3, 3), {"padding": (1, 4)}),
    "stem": ((2, 3, 19, 21), (16, 3, 7, 7), {"stride": 2, "padding": 3}),
    "patches": ((2, 3, 17, 16), (24, 3, 4, 4), {"stride": 4}),
    "strided pointwise": ((3, 16, 5, 7), (8, 16, 1, 1), {"stride": 2}),
    "groups": ((2, 16, 6, 5), (6, 8, 3, 3), {"padding": 1, "groups": 2}),
    "depthwise": ((2, 8, 7, 9), (16, 1, 3, 2), {"padding": 1, "stride": 2, "groups": 8}),
    "one axis": ((3, 8, 45), (12, 8, 3), {"padding": 4, "dilation": 4}),
}


@pytest.mark.parametrize("name", FORMS)
def test_forms_in_either_layout(name, device):
    image, weight, settings = FORMS[name]
    convolve = F.conv2d if len(image) == 4 else F.conv1d

    def both(x, w, bias, other_x, other_w):
        return convolve(x, w, bias, **settings), convolve(other_x, other_w, **settings).relu()

    x, w, bias = (whole(device, *s, dtype=own_dtype(device)) for s in (image, weight, weight[:1]))
    others = [t.movedim(1, -1).contiguous().movedim(-1, 1) for t in (x, w)]
    assert_matches_eager(both, x, w, bias, *others, strict=True)


@pytest.mark.parametrize("target", ["cpu", HOPPER])
@pytest.mark.parametrize("samples", [1, 3])
def test_nothing_is_transposed_between_convolutions(samples, target):
    dtype = torch.float32 if target == "cpu" else torch.bfloat16
    block = bottleneck(640, dtype).to(memory_format=torch.channels_last)
    x = channels_last(torch.randn(samples, 640, 12, 12, dtype=dtype))
    report = report_of(lambda x: x + block(x), x, target=target, choices="template")
    assert kinds(report) == ["loop", "template", "template", "template"]  # the norms' factors first
    assert not copies(report)


def test_a_block_is_as_accurate_as_eager_and_follows_its_weights(device):
    block = bottleneck(32, own_dtype(device)).to(device)
    x = torch.randn(2, 32, 9, 10, device=device, dtype=own_dtype(device))
    run = compiled(block, strict=True)
    for _ in range(2):
        got, eager = run(x), block(x)
        assert got.stride() == eager.stride()
        assert_as_accurate(got, eager, block.double()(x.double()))
        block.to(x.dtype)
        block[3].weight.neg_()
        block[4].running_var.mul_(3)


def test_pytorchs_kernel_between_two_of_rabbets_takes_their_layout(device):
    def net(x, w, v):
        return F.conv2d(F.conv_transpose2d(F.conv2d(x, w).relu(), v).clamp(-1, 1), w)

    shapes = (2, 16, 9, 10), (16, 16, 3, 3), (16, 16, 2, 2)
    args = [whole(device, *s, limit=1, dtype=own_dtype(device)) for s in shapes]
    assert_matches_eager(net, *args)
    assert_matches_eager(lambda x, w, v: F.conv_transpose2d(F.conv2d(x, w), v), *args)
    report = report_of(net, *args, choices="template")
    reasons = [step["reason"] for step in copies(report)]
    assert sum("channels" in reason or "takes strides" in reason for reason in reasons) == 1


def test_images_of_changing_size(device):
    layer = torch.nn.Conv2d(8, 16, 3, stride=2, padding=1, bias=False)
    layer.weight.data = whole(device, 16, 8, 3, 3, dtype=own_dtype(device))
    run = compiled(layer, dynamic=True, strict=True)
    for shape in ((2, 8, 9, 12), (5, 8, 14, 7)):
        assert_runs_alike(run, layer, whole(device, *shape, dtype=own_dtype(device)))


def test_a_batch_that_depends_on_data_stays_with_pytorch(device):
    def kept(x, w, mask):
        chosen = x[mask]
        torch._check(chosen.size(0) > 1)
        return F.conv2d(chosen, w).relu()

    x, w = (whole(device, *s, dtype=own_dtype(device)) for s in ((4, 8, 6, 5), (8, 8, 3, 3)))
    assert_matches_eager(kept, x, w, torch.tensor([True, False, True, True], device=device))


def test_gradients_stay_with_pytorch(device):
    def loss(x, w):
        return F.conv2d(x, w, padding=1).relu().sum()

    shapes = (2, 8, 6, 5), (8, 8, 3, 3)
    args = [whole(device, *s, limit=1, dtype=own_dtype(device)).requires_grad_() for s in shapes]
    with torch.enable_grad():
        got = torch.autograd.grad(compiled(loss, choices="template")(*args), args)
        torch.testing.assert_close(got, torch.autograd.grad(loss(*args), args))


def reason_for(dtype=torch.bfloat16, convolve=F.conv2d, **options):
    x, w = torch.zeros(2, 16, 40, 40, dtype=dtype), torch.zeros(16, 16, 3, 3, dtype=dtype)
    steps = report_of(convolve, x, w, **options)["steps"]
    return " ".join(step["reason"] for step in steps if step["kind"] == "host")


def test_reasons_for_pytorchs_kernel():
    assert "not been timed" in reason_for(target="cuda:sm_80")
    assert "only one of" in reason_for(torch.float32, target=HOPPER)
    assert "16 bits or TF32" in reason_for(torch.float64, target=HOPPER)
    assert "asked for" in reason_for(choices="library")
    assert "transposed" in reason_for(convolve=F.conv_transpose2d)


@contextlib.contextmanager
def precisions(of_products, of_convolutions):
    products, convolutions = torch.backends.cuda.matmul, torch.backends.cudnn.conv
    usual = products.fp32_precision, convolutions.fp32_precision
    products.fp32_precision, convolutions.fp32_precision = of_products, of_convolutions
    try:
        yield
    finally:
        products.fp32_precision, convolutions.fp32_precision = usual


def test_tf32_is_not_used_against_the_setting_for_convolutions():
    with precisions("tf32", "ieee"), pytest.raises(Exception, match="but not in convolutions"):
        reason_for(torch.float32, target=HOPPER, strict=True)


def test_forbidding_tf32_in_convolutions_compiles_again(device):
    x, w = (
        torch.full((2, 16, 5, 5), 1 + 2**-12, device=device),
        torch.ones(8, 16, 3, 3, device=device),
    )
    for _ in ("traced", "loaded from the cache"):
        torch.compiler.reset()
        counters.clear()
        run = compiled(F.conv2d, choices="template")
        with precisions("tf32", "tf32"):
            run(x, w)
            run(x, w)
            assert counters["stats"]["unique_graphs"] == 1
        with precisions("tf32", "ieee"):
            torch.testing.assert_close(run(x, w), F.conv2d(x.cpu(), w.cpu()).to(device))
            assert counters["stats"]["unique_graphs"] == 2


def convolve_plainly(x, w):
    return torch.conv2d(x, w)


def test_a_saved_function_refuses_to_use_tf32_once_that_is_forbidden():
    x, w = whole("cpu", 2, 16, 5, 5), whole("cpu", 2, 16, 5, 5)
    with precisions("tf32", "tf32"):
        run = load_ahead(saved_ahead(convolve_plainly, x, w))
        assert run(x, w).equal(convolve_plainly(x, w))
    with precisions("tf32", "ieee"), pytest.raises(rabbet.Error, match="TF32 was allowed"):
        run(x, w)


@pytest.mark.parametrize("target", [HOPPER, "cuda:sm_86"])
def test_tf32_has_a_kernel_for_windows(target):
    x, w = (channels_last(torch.zeros(shape)) for shape in ((2, 16, 20, 20), (16, 16, 3, 3)))
    with precisions("tf32", "tf32"):
        assert kinds(report_of(F.conv2d, x, w, target=target, choices="template")) == ["template"]


@needs_gpu
def test_tf32_sums_whole_numbers_exactly():
    x, w = whole("cuda", 3, 40, 11, 9), whole("cuda", 72, 40, 3, 2)
    with precisions("tf32", "tf32"):
        got = compiled(F.conv2d, choices="template")(x, w, padding=1)
    assert got.equal(F.conv2d(x.double(), w.double(), padding=1).float())


@pytest.mark.parametrize(("own", "is_left"), [(90.0, False), (200.0, True), (None, True)])
def test_the_faster_side_runs(own, is_left, monkeypatch):
    timings = [Timing("rabbet", own, ""), Timing("pytorch", 100.0, "")]
    monkeypatch.setattr(convolution_choice, "rank_choices", lambda *_, **__: timings)
    x, w = whole("cpu", 2, 16, 40, 40), whole("cpu", 16, 16, 3, 3)
    assert bool(left_to_host(report_of(F.conv2d, x, w, tune="fast"))) == is_left


@pytest.mark.parametrize(("own", "is_left"), [(80.0, False), (100.0, True)])
def test_in_training_a_tie_goes_to_pytorch(own, is_left, monkeypatch):
    timings = [Timing("rabbet", own, ""), Timing("pytorch", 100.0, "")]
    monkeypatch.setattr(convolution_choice, "rank_choices", lambda *_, **__: timings)
    x, w = whole("cpu", 2, 16, 40, 40), whole("cpu", 16, 16, 3, 3).requires_grad_()
    with torch.enable_grad():
        report = report_of(F.conv2d, x, w, tune="fast")
    assert ("aten.convolution" in left_to_host(report)) == is_left


def test_both_sides_are_checked_and_timed(device, one_thread, monkeypatch):
    rank, found = convolution_choice.rank_choices, []

    def noting(*args, **kwargs):
        found[:] = rank(*args, **kwargs)
        return found

    monkeypatch.setattr(convolution_choice, "rank_choices", noting)
    x, w = (whole(device, *s, dtype=own_dtype(device)) for s in ((2, 16, 40, 41), (16, 16, 3, 3)))
    assert_matches_eager(F.conv2d, x, w, tune="fast")
    assert {(x.name, x.rejected) for x in found} == {("rabbet", ""), ("pytorch", "")}
