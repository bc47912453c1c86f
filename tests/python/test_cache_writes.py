"""A write into a cache happens in place, and is tuned on a scratch copy."""

import warnings

import pytest
import torch

from comparison import assert_matches_eager, compiled, report_of, whole


def write_keys(cache, x, weight, positions):
    cache.index_copy_(0, positions, (x @ weight).tanh())


def write_following_keys(cache, x, weight, positions):
    cache[positions[0] + torch.arange(x.size(0), device=x.device)] = x @ weight


@pytest.mark.parametrize("function", [write_keys, write_following_keys])
def test_a_cache_write_is_timed_and_happens_once(function, device):
    dtype = torch.bfloat16 if device == "cuda" else torch.float32
    both = torch.randn(40, 2, 64, device=device, dtype=dtype)
    x, weight = (torch.randn(n, 64, device=device, dtype=dtype) / 4 for n in (32, 64))
    positions = torch.arange(5, 37, device=device)
    expected = both.clone()
    function(expected[:, 0], x, weight, positions)

    with warnings.catch_warnings():
        warnings.filterwarnings("error", "rabbet")
        compiled(function, tune="fast")(both[:, 0], x, weight, positions)
    tolerance = {"atol": 5e-2, "rtol": 2e-2} if device == "cuda" else {}
    torch.testing.assert_close(both, expected, **tolerance)

    report = report_of(function, both[:, 0], x, weight, positions, tune="fast")
    (region,) = report["regions"]
    assert any(choice["microseconds"] for choice in region["choices"])


def copy_rows(cache, rows, positions):
    cache.index_copy_(2, positions, rows.to(cache.dtype))


def assign_rows(cache, rows, positions):
    cache[:, :, positions] = rows.to(cache.dtype)


def assign_slice(cache, rows, _):
    cache[:, :, 3:5] = rows


def assign_slice_of_layer(cache, rows, _):
    cache[1, :, 3:5] = rows[0]


def assign_rows_of_layer(cache, rows, positions):
    cache[1, :, positions] = rows[0].to(cache.dtype)


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2, torch.bfloat16])
@pytest.mark.parametrize(
    "function", [copy_rows, assign_rows, assign_slice, assign_slice_of_layer, assign_rows_of_layer]
)
def test_a_narrow_cache_takes_only_the_new_rows(function, dtype, device):
    cache, rows = (whole(device, 2, 4, length, 16) for length in (32, 2))
    positions = torch.tensor([7, 1], device=device)
    narrow = cache.to(dtype)
    report = report_of(function, narrow, rows, positions)
    function(cache, rows, positions)
    assert torch.equal(narrow.float(), cache)
    assert len(report["steps"]) == 1
    assert report["arena_bytes"] == 0


def test_the_layers_count_their_tokens_in_one_launch(device):
    def step(x, weight, *states):
        for cache, length in zip(states[::2], states[1::2], strict=True):
            x = (x @ weight).tanh()
            cache.index_copy_(0, torch.arange(2, device=x.device) + length, x)
            length.add_(2)
            x = x + cache.sum(0)
        return x

    states = [x for n in range(4) for x in (torch.zeros(8, 16), torch.tensor(n))]
    args = [x.to(device) for x in (torch.randn(2, 16), torch.randn(16, 16) / 4, *states)]
    assert_matches_eager(step, *args, strict=True)
    steps = report_of(step, *args)["steps"]
    assert sum("length.add_" in str(step) for step in steps) == 1
