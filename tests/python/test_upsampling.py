"""Nearest-neighbour upsampling, which by whole factors is a repetition."""

import functools

import pytest
import torch
import torch.nn.functional as F
from torch._dynamo.utils import counters
from torch.utils.checkpoint import checkpoint

from comparison import assert_matches_eager, assert_runs_alike, compiled, kinds, report_of, whole
from rabbet import upsampling

HOPPER = "cuda:sm_90a"

REPETITIONS = {
    "a factor": ((2, 5, 4, 7), {"scale_factor": 2}),
    "a factor for each axis": ((2, 5, 4, 7), {"scale_factor": (3.0, 1.0)}),
    "the same size": ((2, 5, 4, 7), {"scale_factor": 1}),
    "a size": ((2, 5, 4, 7), {"size": (12, 14), "mode": "nearest-exact"}),
    "one pixel": ((2, 5, 1, 1), {"size": 6}),
    "a signal": ((2, 5, 9), {"scale_factor": 7.0, "recompute_scale_factor": True}),
    "a volume": ((1, 5, 2, 3, 4), {"scale_factor": 2}),
}
GATHERS = {
    "a fraction": ((2, 5, 4, 7), {"scale_factor": 1.5}),
    "a fraction that gives a whole multiple": ((2, 5, 3, 4), {"scale_factor": 3.2}),
    "another size": ((2, 5, 4, 7), {"size": (8, 15)}),
    "a smaller size": ((2, 5, 4, 8), {"size": (2, 4)}),
}


def operations(report):
    return {op for step in report["steps"] for op in step["ops"]}


def with_gradient(function):
    def step(x):
        x = x.detach().requires_grad_()
        result = function(x)
        weights = torch.arange(result.numel(), device=x.device).view(result.shape) % 5
        return result, torch.autograd.grad(result, x, weights.to(result.dtype))[0].contiguous()

    return step


@pytest.mark.parametrize("case", [*REPETITIONS, *GATHERS])
def test_results_and_gradients_are_eagers(case, device):
    shape, settings = (REPETITIONS | GATHERS)[case]

    def upsample(x):
        return F.interpolate(x, **settings)

    x = whole(device, *shape)
    assert_runs_alike(with_gradient(compiled(upsample)), with_gradient(upsample), x)
    gathers = "aten._unsafe_index" in operations(report_of(upsample, x))
    assert gathers == (case in GATHERS)


def test_channels_last_is_kept(device):
    x = whole(device, 2, 16, 4, 7).contiguous(memory_format=torch.channels_last)
    assert_matches_eager(torch.nn.Upsample(scale_factor=2), x)


def test_under_autocast_the_dtype_is_the_one_that_dynamo_saw(device):
    def upsample(x):
        result = F.interpolate(x, scale_factor=2)
        return result, x.to(result.dtype)

    x = whole(device, 2, 5, 4, 7, dtype=torch.bfloat16)
    with torch.autocast(device, torch.bfloat16):
        (result, alike), (eagers, _) = compiled(upsample)(x), upsample(x)
    assert result.dtype == alike.dtype
    assert result.float().equal(eagers.float())


def test_one_graph_serves_all_sizes(device):
    def join(x, skipped):
        return torch.cat([F.interpolate(x, scale_factor=2.0), skipped], 1)

    counters.clear()
    run = compiled(join, dynamic=True)
    for height, width in ((4, 7), (9, 6), (13, 13)):
        images = whole(device, 2, 5, height, width), whole(device, 2, 3, 2 * height, 2 * width)
        assert_runs_alike(run, join, *images)
    assert counters["stats"]["unique_graphs"] == 1


@pytest.mark.parametrize("factor", [2, 3])
def test_a_declared_range_of_lengths_is_not_narrowed(factor):
    x = whole("cpu", 2, 3, 9)
    torch._dynamo.mark_dynamic(x, 2, min=2, max=1_000_000)
    assert_matches_eager(torch.nn.Upsample(scale_factor=factor), x)


def test_shapes_may_change_in_place_afterwards(device):
    def reshaping(x):
        operand = x * 2
        first = F.interpolate(operand, size=(8, 8))
        operand.transpose_(2, 3)
        second = F.interpolate(x, size=(8, 24)).transpose_(2, 3)
        return first.flatten(2), second.flatten(2), F.interpolate(x, size=8).squeeze_(0)

    assert_matches_eager(reshaping, whole(device, 1, 5, 4, 8))


def test_it_works_in_a_checkpoint_and_under_vmap(device):
    double = functools.partial(F.interpolate, scale_factor=2)

    def saving(x):
        return checkpoint(lambda x: double(x).square(), x, use_reentrant=False)

    x = whole(device, 2, 5, 4, 7)
    assert_runs_alike(with_gradient(compiled(saving)), with_gradient(saving), x)
    assert_matches_eager(lambda x: torch.vmap(double)(x), x)


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact"])
def test_eager_repeats_exactly_within_the_limits(mode, device):
    for factor in upsampling._FACTORS:
        x = torch.arange(upsampling._LONGEST_RESULT // factor, device=device).float()[None, None]
        result = F.interpolate(x, scale_factor=factor, mode=mode)
        assert result.equal(x.repeat_interleave(factor, 2))


def test_a_planar_image_is_enlarged_through_shared_memory():
    def enlarge(x):
        return F.interpolate(x, scale_factor=2).contiguous(memory_format=torch.channels_last)

    report = report_of(enlarge, torch.empty(8, 128, 48, 48, dtype=torch.bfloat16), target=HOPPER)
    assert kinds(report) == ["loop"]
    assert report["regions"][0]["choices"][0]["name"] == "loop:transpose"
