"""Pooling, and the group, instance and batch norms."""

import math

import pytest
import torch
import torch.nn.functional as F

from comparison import assert_matches_eager, assert_runs_alike, compiled, kinds, report_of

CLOSE = {"atol": 1e-4, "rtol": 1e-4}


def channels_last(x):
    return x.contiguous(memory_format=torch.channels_last)


def max_pools(x):
    return [
        F.max_pool2d(x, 3, 2, 1, ceil_mode=True, return_indices=True),
        F.max_pool2d(x, (1, 2), return_indices=True),
        F.max_pool2d(x, 6, 2, 2, return_indices=True),
        F.max_pool2d(x, 2, 1, 1, dilation=2),
        F.max_pool2d(x, (5, 7), (1, 2), 2),
        F.adaptive_max_pool2d(x, (5, 4), return_indices=True),
        F.adaptive_max_pool2d(x, (2, 1), return_indices=True),
    ]


def average_pools(x):
    return [
        F.avg_pool2d(x, 3, 2, 1, ceil_mode=True),
        F.avg_pool2d(x, 3, 2, 1, ceil_mode=True, count_include_pad=False),
        F.avg_pool2d(x, 6, 5, 2, divisor_override=7),
        F.adaptive_avg_pool2d(x, (5, 4)),
        F.adaptive_avg_pool2d(x, (2, 1)),
    ]


def test_max_pools_give_eagers_indices_among_ties_and_nans(device):
    x = torch.randint(3, (2, 3, 13, 14), device=device).float()
    x[0, 0] = -math.inf
    x[1, 1, 4:6, 3:7] = math.nan
    assert_matches_eager(max_pools, x, strict=True)


def test_pools_of_changing_images(device):
    def pools(x):
        return average_pools(x), max_pools(x)[0]

    run = compiled(pools, dynamic=True, strict=True)
    for height, width in ((13, 14), (15, 18)):
        x = channels_last(torch.randn(2, 3, height, width, device=device))
        assert_runs_alike(run, pools, x, **CLOSE)


def test_unpooling_has_eagers_layout(device):
    x, places = F.max_pool2d(torch.randn(2, 3, 6, 8, device=device), 2, return_indices=True)
    assert_matches_eager(lambda x, i: F.max_unpool2d(x, i, 2) * 2, channels_last(x), places)


@pytest.mark.parametrize("layout", [channels_last, lambda x: x.mT], ids=["last", "transposed"])
def test_layouts_that_tracing_gets_wrong_on_the_cpu(layout):
    def f(x, v):
        norms = F.batch_norm(x, None, None, training=True), F.batch_norm(x, v, v)
        rolls = x.roll(1, 2), x.roll((1, 2), (1, 3)), x.roll(1)
        return *norms, *rolls, F.channel_shuffle(x, 2), F.logsigmoid(x), torch.isin(x, v)

    x = layout(torch.randn(2, 4, 5, 3))
    assert_matches_eager(f, x, torch.rand(4) + 1, tolerance=CLOSE)


def test_a_batch_norm_of_transposed_tokens_trains_with_eagers_layout():
    def layer(norm, x):
        return norm(x.transpose(1, 2))

    x = torch.randn(3, 5, 4, requires_grad=True)
    ours, eagers = torch.nn.BatchNorm1d(4), torch.nn.BatchNorm1d(4)
    got, want = compiled(layer)(ours, x), layer(eagers, x)
    torch.testing.assert_close(got, want, check_stride=True)
    torch.testing.assert_close(ours.state_dict(), eagers.state_dict())
    gradients = (torch.autograd.grad(y.exp().sum(), x) for y in (got, want))
    torch.testing.assert_close(*gradients, **CLOSE)


def assert_same_gradients(run, function, x):
    weights = [torch.randn_like(y) for y in function(x.requires_grad_())]
    got, want = (torch.autograd.grad(f(x), x, weights) for f in (run, function))
    torch.testing.assert_close(got, want, **CLOSE)


@pytest.fixture(params=["own", "gpu"])
def either_lowering(request, monkeypatch):
    """Lets a CPU check what is lowered for a GPU, too."""
    if request.param == "gpu":
        monkeypatch.setattr("rabbet.translate.is_for_gpu", lambda _options: True)


@pytest.mark.usefixtures("either_lowering")
def test_gradients_of_average_pools(device):
    def pools(x):
        overlapping = F.avg_pool2d(x, 3, 2, 1, True, False), F.avg_pool2d(x, 7, 1)
        return *overlapping, F.avg_pool2d(x, 2, (2, 3)), F.adaptive_avg_pool2d(x, (20, 5))

    x = torch.randn(2, 3, 12, 14, device=device)
    assert_same_gradients(compiled(pools, strict=True), pools, x)


@pytest.mark.usefixtures("either_lowering")
def test_gradients_of_max_pools(device):
    def pools(x):
        overlapping = F.max_pool2d(x, 3, 2, 1, ceil_mode=True), F.max_pool2d(x, 2, (1, 3), 0, 2)
        return *overlapping, F.max_pool3d(x, (1, 2, 2)), F.adaptive_max_pool2d(x, (5, 2))

    x = torch.randn(2, 3, 12, 14, device=device)
    assert_same_gradients(compiled(pools, strict=True), pools, x)


def test_gradients_of_pools_of_changing_images(device):
    def pools(x):
        return F.avg_pool2d(x, 2), F.adaptive_avg_pool2d(x, (5, 1))

    run = compiled(pools, dynamic=True, strict=True)
    for height, width in ((12, 14), (15, 19)):
        assert_same_gradients(run, pools, torch.randn(2, 3, height, width, device=device))


@pytest.mark.parametrize("layout", [torch.Tensor.contiguous, channels_last])
def test_group_norms_of_small_and_large_groups(device, layout):
    def norms(x, gain, shift):
        return F.group_norm(x, 2, gain, shift), F.group_norm(x, 12), F.instance_norm(x)

    x = layout(torch.randn(3, 12, 33, 31, device=device) + 20)
    gain, shift = torch.randn(2, 12, device=device)
    assert_matches_eager(norms, x, gain, shift, tolerance={"atol": 1e-3, "rtol": 1e-3}, strict=True)


def test_batch_and_instance_norms_update_their_running_statistics(device):
    def norms(x, gain, mean, variance, other_mean, other_variance):
        return (
            F.batch_norm(x, mean, variance, gain, training=True, momentum=0.3),
            F.instance_norm(x, other_mean, other_variance, bias=gain),
        )

    vectors = [torch.rand(5, device=device) for _ in range(5)]
    x = torch.randn(4, 5, 7, device=device)
    assert_matches_eager(norms, x, *vectors, tolerance=CLOSE, strict=True)


@pytest.mark.parametrize(
    "block",
    [
        lambda y, gain: F.silu(F.group_norm(y, 8, gain, gain)),
        lambda y, gain: F.avg_pool1d(y * gain, 16).relu(),
    ],
    ids=["group_norm", "pool"],
)
def test_groups_join_the_product_before_them(block):
    def layer(x, weight, gain):
        return block(F.linear(x, weight, gain), gain)

    args = [torch.randn(shape, dtype=torch.bfloat16) for shape in ((256, 64), (256, 64), (256,))]
    for target in ("cpu", "cuda:sm_90a"):
        assert kinds(report_of(layer, *args, target=target, choices="template")) == ["template"]


def report_on_hopper(function, *shapes):
    args = [torch.randn(shape, dtype=torch.bfloat16) for shape in shapes]
    return report_of(function, *args, target="cuda:sm_90a")


def test_a_norm_before_another_reduction_stores_only_the_product():
    def layer(x, weight):
        y = F.gelu(F.linear(x, weight), approximate="tanh")
        return F.batch_norm(y, None, None, training=True).amax(1)

    report = report_on_hopper(layer, (512, 64), (256, 64))
    assert report["arena_bytes"] < 1.5 * 512 * 256 * 2


def test_padding_by_two_keeps_rows_whole(tmp_path, monkeypatch):
    monkeypatch.setenv("RABBET_DUMP_DIR", str(tmp_path))
    assert_matches_eager(lambda x: F.max_pool1d(x, 5, 1, 2), torch.randn(3, 6, 40), strict=True)
    (kernels,) = tmp_path.glob("*-kernels.txt")
    assert "program [1, 18, 40]" in kernels.read_text()


def test_a_pool_stores_no_padding():
    def layer(x, weight):
        return F.max_pool2d(F.linear(x, weight).view(-1, 4, 8, 8).relu(), 3, 2, 1)

    report = report_on_hopper(layer, (512, 64), (256, 64))
    assert "9, 9]" not in str(report)


def test_every_width_of_run_pools_alike(device, one_thread):
    def f(x):
        rows = F.adaptive_avg_pool1d(x.flatten(2), 70).softmax(-1)
        return F.max_pool2d(x, 3, 2, 1), F.adaptive_max_pool2d(x, (5, 6)), rows

    x = torch.randn(3, 5, 32, 34, device=device)
    assert_matches_eager(f, x, strict=True, tune="full")


def test_a_gpu_tries_two_widths_of_run_for_strided_loads():
    def names(function):
        (region,) = report_on_hopper(function, (64, 8, 32, 32))["regions"]
        return [choice["name"] for choice in region["choices"]]

    assert names(lambda x: F.max_pool2d(x, 3, 2, 1)) == ["loop:pointwise", "loop:pointwise_wider"]
    assert names(lambda x: x * 2) == ["loop:pointwise"]


def test_an_adaptive_pool_stores_no_part_of_its_windows():
    report = report_on_hopper(lambda x: F.adaptive_avg_pool2d(x, 7), (64, 32, 10, 10))
    assert report["arena_bytes"] < 1024


def test_the_gradient_of_a_max_pool_is_one_pass_on_a_gpu():
    def gradient(x, dy):
        indices = F.max_pool2d(x, 3, 2, 1, return_indices=True)[1]
        backward = torch.ops.aten.max_pool2d_with_indices_backward
        return backward(dy, x, [3, 3], [2, 2], [1, 1], [1, 1], False, indices)

    report = report_on_hopper(gradient, (8, 16, 32, 32), (8, 16, 16, 16))
    assert "host" not in kinds(report)
    assert report["arena_bytes"] < 8 * 16 * 32 * 32 * 4


def test_the_gradient_of_resampling_is_compiled_for_a_gpu():
    def gradient(x):
        return torch.func.grad(lambda x: F.interpolate(x, (9, 7), mode="bilinear").exp().sum())(x)

    assert "host" not in kinds(report_on_hopper(gradient, (2, 3, 4, 5)))


@pytest.mark.parametrize("trains_image", [True, False])
def test_the_gradient_of_a_bf16_grid_sample_belongs_to_its_result(trains_image):
    def gradients(function, dtype):
        x, at = (t.to(dtype).detach() for t in (image, grid))
        leaves = (
            [x.requires_grad_(), at.requires_grad_()] if trains_image else [at.requires_grad_()]
        )
        return torch.autograd.grad(function(x, at, align_corners=False).sum(), leaves)

    image, grid = torch.randn(2, 3, 9, 200).bfloat16(), torch.randn(2, 6, 7, 2).bfloat16()
    got = gradients(compiled(F.grid_sample), torch.bfloat16)
    exact = gradients(F.grid_sample, torch.float64)
    torch.testing.assert_close(got, tuple(x.bfloat16() for x in exact))


def test_convolution_between_a_norm_and_a_residual(device):
    def block(x, weight, bias):
        return x + F.conv2d(F.silu(F.group_norm(x, 2)).contiguous(), weight, bias, padding=1)

    x = channels_last(torch.randn(2, 8, 9, 7, device=device))
    weight = channels_last(torch.randn(8, 8, 3, 3, device=device))
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        assert_matches_eager(block, x, weight, torch.randn(8, device=device), tolerance=CLOSE)
