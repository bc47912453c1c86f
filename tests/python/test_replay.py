"""`mode="reduce-overhead"`. On the CPU the CUDA graphs are simulated."""

import copy
import gc

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint

import rabbet
import simulated_graphs
from comparison import compiled, needs_gpu
from rabbet import _native, recorder, replay, replayer


def replayed(function):
    return torch.compile(function, backend="rabbet", mode="reduce-overhead", fullgraph=True)


@pytest.fixture(autouse=True)
def replays(monkeypatch):
    """Grows by the graph with each replay."""
    seen = []

    def count(kind):
        original = kind.replay
        monkeypatch.setattr(kind, "replay", lambda x: seen.append(id(x)) or original(x))

    count(torch.cuda.CUDAGraph)
    count(simulated_graphs.Graph)
    monkeypatch.setattr(
        replay, "recorder_for", lambda x: recorder.recorder_for(x) or simulated_graphs.Recorder()
    )
    return seen


@torch.no_grad()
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
    assert len(replays) == 6


@torch.no_grad()
def test_only_the_recording_of_a_stand_in_is_made_anew(device, replays, tmp_path, monkeypatch):
    monkeypatch.setenv("RABBET_CACHE_DIR", str(tmp_path))
    recorded, record = [], replayer.Replayer._record
    monkeypatch.setattr(
        replayer.Replayer, "_record", lambda *x: recorded.append(len(replays)) or record(*x)
    )
    layer = nn.Linear(64, 64, device=device)
    first, later = (torch.randn(rows, 64, device=device) for rows in (300, 1100))
    torch._dynamo.mark_dynamic(first, 0)
    run = replayed(layer)

    def call_both_thrice():
        for x in [first] * 3 + [later] * 3:
            torch.testing.assert_close(run(x), layer(x))

    # A patient caller keeps the background out, and these calls are not patient.
    _native.call_at(_native.Pace.patient, _native.call_at, _native.Pace.usual, call_both_thrice)
    assert recorded == [0, 2]
    rabbet.finish_tuning()
    call_both_thrice()
    assert recorded == [0, 2, 6]
    assert len(replays) == 8


@torch.no_grad()
def test_updates_happen_once_and_random_numbers_are_fresh(device, replays):
    def function(total, x):
        total.add_(x)
        return F.dropout(x, 0.5)

    run = replayed(function)
    total, x = torch.zeros(256, device=device), torch.ones(256, device=device)
    dropped = [run(total, x) for _ in range(4)]
    assert torch.equal(total, 4 * x)
    assert not torch.equal(dropped[2], dropped[3])
    assert len(replays) == 3


@needs_gpu
@torch.no_grad()
def test_a_number_on_the_cpu_is_never_recorded(replays):
    run, x = replayed(torch.mul), torch.ones(8, device="cuda")
    with pytest.warns(RuntimeWarning, match="without a CUDA graph"):
        results = [run(x, torch.tensor(float(scale))) for scale in range(4)]
    assert [result[0].item() for result in results] == [0, 1, 2, 3]
    assert not replays


def test_the_cpu_records_nothing():
    assert recorder.recorder_for(torch.device("cpu")) is None


class Net(nn.Module):
    def __init__(self, dropout=0.0):
        super().__init__()
        self.up, self.norm, self.down = nn.Linear(16, 32), nn.BatchNorm1d(32), nn.Linear(32, 16)
        self.dropout = dropout

    def forward(self, x):
        return self.down(F.dropout(self.norm(self.up(x)).tanh(), self.dropout)).sigmoid()


def assert_trains_alike(steps, model, device, compile_model=replayed, **tolerance):
    """`steps(run, model, draw)` gives tensors, which must still be right when all is over."""
    observed = []
    for wrap in (compile_model, lambda eager: eager):
        own = copy.deepcopy(model).to(device)
        torch.manual_seed(1)
        kept = list(steps(wrap(own), own, lambda rows=8: torch.randn(rows, 16, device=device)))
        observed.append((kept, own.state_dict()))
    torch.testing.assert_close(*observed, **({"atol": 1e-4, "rtol": 1e-4} | tolerance))


def plain_steps(run, model, draw):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for _ in range(6):
        optimizer.zero_grad()
        x = draw().requires_grad_()
        y = run(x)
        y.square().sum().backward()
        optimizer.step()
        yield y, x.grad, [parameter.grad for parameter in model.parameters()]


@pytest.mark.parametrize("dropout", [0.0, 0.5])
def test_outputs_and_gradients_of_earlier_steps_survive(dropout, device, replays):
    assert_trains_alike(plain_steps, Net(dropout), device)
    assert len(replays) >= 5 + 4  # the backward pass meets its saved values' addresses a step later
    assert len(set(replays[-8:])) == 2


def test_two_forward_passes_before_a_backward_pass(device, replays):
    def steps(run, model, draw):
        for step in range(5):
            model.zero_grad()
            losses = [run(draw()).square().sum(), run(draw()).sum()]
            for loss in losses[:: (-1) ** step]:
                loss.backward()
            yield [parameter.grad for parameter in model.parameters()]

    assert_trains_alike(steps, Net(), device)
    assert len(set(replays[-8:])) == 4


def test_gradients_accumulate_and_graphs_are_retained(device, replays):
    def steps(run, model, draw):
        for _ in range(4):
            retained = run(draw()).square().sum()
            retained.backward(retain_graph=True)
            run(draw()).sum().backward()
            retained.backward()
            yield [parameter.grad.clone() for parameter in model.parameters()]

    assert_trains_alike(steps, Net(), device)
    assert len(set(replays[-10:])) == 4


def test_a_forward_pass_with_no_backward_pass_gives_its_memory_back(device, replays):
    def steps(run, model, draw):
        yield from (run(draw()).detach() for _ in range(6))

    assert_trains_alike(steps, Net(), device)
    assert (len(replays), len(set(replays))) == (5, 1)


def test_a_view_of_a_saved_value_keeps_it(device):
    run = replayed(lambda x, w: (x @ w).sin().sum())
    w, kept = torch.randn(16, 16, device=device, requires_grad=True), []
    for _ in range(4):
        x = torch.randn(8, 16, device=device)
        loss = run(x, w)
        (product,) = (t for t in loss.grad_fn.saved_tensors if t.data_ptr() != x.data_ptr())
        kept.append((product[1:], (x @ w)[1:]))
        del loss, product
    torch.testing.assert_close(*zip(*kept, strict=True))


def test_saved_values_outlive_the_compiled_function(device):
    def steps(run, model, draw):
        run(draw()).sum().backward()
        loss = run(draw()).square().sum()
        torch.compiler.reset()
        gc.collect()
        torch.cuda.empty_cache()
        loss.backward()
        yield [parameter.grad for parameter in model.parameters()]

    assert_trains_alike(steps, Net(), device)


def test_parameters_may_be_replaced_and_old_recordings_are_dropped(device, replays, monkeypatch):
    def steps(run, model, draw):
        pending = []
        for _ in range(4):
            model.down.weight = nn.Parameter(torch.randn_like(model.down.weight))
            yield from plain_steps(run, model, draw)
            pending.append((run(draw()).sum(), model.down.weight))
            model.down.weight = nn.Parameter(model.down.weight.detach().clone())
        yield [torch.autograd.grad(loss, weight) for loss, weight in pending]

    def frozen_steps(run, model, draw):
        model.up.requires_grad_(False)
        model.norm.requires_grad_(False).eval()
        yield from steps(run, model, draw)

    monkeypatch.setattr(replayer, "_MOST_RECORDINGS", 2)
    assert_trains_alike(frozen_steps, Net(), device)
    assert len(replays) >= 4 * 9


def test_changing_an_input_before_the_backward_pass_is_an_error_as_in_eager(device):
    run = replayed(Net().to(device))
    for _ in range(3):
        x = torch.randn(8, 16, device=device)
        y = run(x)
        x.neg_()
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            y.sum().backward()


def test_lengths_share_a_pool(device, replays, monkeypatch):
    def steps(run, model, draw):
        for rows in (8, 5, 11) * 5:
            model.zero_grad()
            run(draw(rows)).square().sum().backward()
            yield [parameter.grad for parameter in model.parameters()]

    pools, make = [], replayer._Pool
    monkeypatch.setattr(replayer, "_Pool", lambda handle: pools.append(handle) or make(handle))
    dynamic = {"backend": "rabbet", "mode": "reduce-overhead", "dynamic": True}
    assert_trains_alike(steps, Net(), device, lambda model: torch.compile(model, **dynamic))
    assert len(set(replays[-12:])) == 6
    assert len(pools) == 2  # one for each pass


def test_blocks_that_share_a_graph(device, replays):
    def each_block(model):
        return nn.Sequential(*map(replayed, model))

    assert_trains_alike(plain_steps, nn.Sequential(Net(), Net(), Net()), device, each_block)
    assert len(set(replays[-12:])) == 6


def test_recording_pauses_when_nothing_is_replayed_again(device, replays, monkeypatch):
    def steps(run, model, draw):
        losses = [run(draw()).square().sum() for _ in range(8)]
        yield len(replays) if run is not model else 3
        yield torch.autograd.grad(sum(losses), model.down.weight)

    monkeypatch.setattr(replayer, "_MOST_UNUSED", 3)
    assert_trains_alike(steps, Net(), device)


def test_a_checkpoint_around_the_function_holds_no_pool(device):
    def checkpointed(model):
        run = replayed(model)
        return lambda x: checkpoint(run, x, use_reentrant=False)

    assert_trains_alike(plain_steps, Net(0.5).eval(), device, checkpointed)


def test_dropout_in_a_checkpoint_is_never_recorded(device, replays):
    class Checkpointed(Net):
        def forward(self, x):
            return checkpoint(lambda y: F.dropout(self.up(y)).sin(), x, use_reentrant=False)

    with pytest.warns(RuntimeWarning, match="rng_state"):
        assert_trains_alike(plain_steps, Checkpointed(), device)
    assert not replays


@needs_gpu
@pytest.mark.parametrize(
    "backend",
    [SDPBackend.EFFICIENT_ATTENTION, SDPBackend.FLASH_ATTENTION, SDPBackend.CUDNN_ATTENTION],
)
@pytest.mark.parametrize("dropout", [0.0, 0.25])
def test_attention_keeps_its_random_state(dropout, backend, replays):
    class Attention(nn.Linear):
        def forward(self, x):
            q, k, v = super().forward(x).bfloat16().view(1, 2, 16, 3, 64).unbind(3)
            with sdpa_kernel(backend):
                return F.scaled_dot_product_attention(q, k, v, dropout_p=dropout).float()

    def steps(run, model, draw):
        for step in range(5):
            x = draw(32).requires_grad_()
            torch.manual_seed(step)
            y = run(x)
            yield y, torch.autograd.grad(y.sum(), x)

    assert_trains_alike(steps, Attention(16, 192), "cuda", atol=0.05, rtol=0.02)
    assert len(replays) >= 4 + 3


@needs_gpu
def test_steps_on_changing_streams(replays):
    def steps(run, model, draw):
        inputs, streams = [draw() for _ in range(6)], [torch.cuda.Stream() for _ in range(2)]
        torch.cuda.synchronize()
        for step, x in enumerate(inputs):
            with torch.cuda.stream(streams[step % 2]):
                loss = run(x.requires_grad_()).square().sum()
                torch.cuda._sleep(10**7)  # so that the next forward pass could overtake
                yield torch.autograd.grad(loss, x)
        torch.cuda.synchronize()

    assert_trains_alike(steps, Net().eval().requires_grad_(False), "cuda")
    assert len(replays) >= 5 + 4


def test_fused_dropout_draws_new_keys_in_each_replay(device, replays):
    run, masks = compiled(lambda x: F.dropout(x * 2), mode="reduce-overhead", random="fused"), set()
    for _ in range(5):
        x = torch.ones(256, device=device, requires_grad=True)
        y = run(x)
        assert torch.equal(*torch.autograd.grad(y.sum(), x), y)
        masks.add(tuple(y.tolist()))
    assert len(masks) == 5
    assert len(replays) >= 4 + 3
