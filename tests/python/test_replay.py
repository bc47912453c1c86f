"""`mode="reduce-overhead"`."""

import pytest
import torch
import torch.nn.functional as F

from comparison import needs_gpu


def replayed(function):
    return torch.compile(function, backend="rabbet", mode="reduce-overhead", fullgraph=True)


@pytest.fixture(autouse=True)
def inference():
    with torch.no_grad():
        yield


@pytest.fixture
def replays(monkeypatch):
    """Grows by one with each replay."""
    seen, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: seen.append(replay(graph)))
    return seen


def test_outputs_survive_and_new_weights_are_seen(device, replays):
    layer = torch.nn.Linear(16, 16, device=device)

    def function(x):
        y = layer(x).repeat(1, 300).sort().values  # too long for a kernel of Rabbet's
        return y, y[1:], x.t()

    run, calls = replayed(function), []
    for call in range(8):
        if call == 3:
            layer.weight.data.neg_()
        if call == 5:
            layer.weight = torch.nn.Parameter(torch.randn_like(layer.weight))
        x = torch.randn(4, 16, device=device)
        calls.append((x, run(x), function(x)))
    for x, got, want in calls:
        torch.testing.assert_close(got, want)
        assert got[1].data_ptr() == got[0][1].data_ptr()
        assert got[2].data_ptr() == x.data_ptr()
    assert len(replays) == (6 if device == "cuda" else 0)


def test_updates_happen_once_and_random_numbers_are_fresh(device, replays):
    def function(total, x):
        total.add_(x)
        return F.dropout(x, 0.5)

    run = replayed(function)
    total, x = torch.zeros(256, device=device), torch.ones(256, device=device)
    dropped = [run(total, x) for _ in range(4)]
    assert torch.equal(total, 4 * x)
    assert not torch.equal(dropped[2], dropped[3])
    assert len(replays) == (3 if device == "cuda" else 0)


@needs_gpu
def test_a_number_on_the_cpu_is_never_recorded(replays):
    run, x = replayed(torch.mul), torch.ones(8, device="cuda")
    with pytest.warns(RuntimeWarning, match="without a CUDA graph"):
        results = [run(x, torch.tensor(float(scale))) for scale in range(4)]
    assert [result[0].item() for result in results] == [0, 1, 2, 3]
    assert not replays
