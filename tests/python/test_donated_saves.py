"""A backward kernel writes over a saved value that it reads last, if nothing else can see that."""

import pytest
import torch
import torch.nn.functional as F
from torch.autograd.graph import saved_tensors_hooks
from torch.utils.checkpoint import checkpoint

from comparison import compiled, needs_gpu
from peak_memory import peak_bytes
from rabbet import backend, ownership

ROWS, WIDTH, HIDDEN = 200, 32, 256


def gated(x, gate, up, down):
    return F.linear(F.silu(F.linear(x, gate)) * F.linear(x, up), down)


def packed_gated(x, both, down):
    gate, up = F.linear(x, both).chunk(2, 1)
    return F.linear(F.silu(gate) * up, down)


def biased(x, first, bias, second):
    return F.linear(F.gelu(F.linear(x, first, bias)), second)


def operands(block, device, dtype=torch.float32, rows=ROWS, width=WIDTH, hidden=HIDDEN):
    shapes = {
        gated: [(hidden, width), (hidden, width), (width, hidden)],
        packed_gated: [(2 * hidden, width), (width, hidden)],
        biased: [(hidden, width), (hidden,), (width, hidden)],
    }
    tensors = [torch.randn(rows, width), *(torch.randn(shape) / 8 for shape in shapes[block])]
    return [tensor.to(device, dtype).requires_grad_() for tensor in tensors]


def gradients(result, args, **options):
    return torch.autograd.grad(result, args, result.detach(), **options)


def assert_right(got, block, args):
    torch.testing.assert_close(got, gradients(block(*args), args), atol=1e-3, rtol=1e-4)


def hidden_values(result):
    return [x for x in result.grad_fn.saved_tensors if x.shape == (ROWS, HIDDEN)]


@pytest.fixture(autouse=True)
def own_allocations(monkeypatch):
    """As on a GPU at larger sizes, intermediate values stay out of the arena."""
    monkeypatch.setattr(backend, "own_allocation_bytes", lambda _: 1024)


@pytest.fixture
def taken(monkeypatch):
    """Grows by the number of elements of each saved value that is written over."""
    sizes = []

    def is_sole_owner(frame, slot):
        if is_owner := ownership.is_sole_owner(frame, slot):
            sizes.append(frame[slot].numel())
        return is_owner

    monkeypatch.setattr("rabbet.device.is_sole_owner", is_sole_owner)
    return sizes


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(("block", "count"), [(gated, 2), (packed_gated, 2), (biased, 1)])
@pytest.mark.parametrize("choices", ["template", "library"])
def test_gradients_have_the_same_bits(choices, block, count, dtype, device, taken):
    args = operands(block, device, dtype)
    result = compiled(block, choices=choices)(*args)
    apart = gradients(result, args, retain_graph=True)
    assert not taken
    torch.testing.assert_close(gradients(result, args), apart, atol=0, rtol=0)
    assert sum(taken) == count * ROWS * HIDDEN
    if dtype == torch.float32:
        assert_right(apart, block, args)


@pytest.mark.parametrize(("block", "count"), [(gated, 2), (biased, 1)])
def test_the_peak_is_lower_by_the_saved_values(block, count, device):
    """The rows are so many that workspaces and the narrow tensors count for little."""
    args = operands(block, device, rows=4096)

    def peak(function):
        gradients(function(*args), args)
        return peak_bytes(lambda: gradients(function(*args), args), device)

    in_place = peak(compiled(block, choices="template"))
    torch.compiler.reset()
    with torch._functorch.config.patch(donated_buffer=False):
        saving = peak(compiled(block, choices="template")) - in_place
    assert saving >= 0.8 * count * 4096 * HIDDEN * 4


def test_a_later_call_may_retain_the_graph(device, taken):
    args, run = operands(gated, device), compiled(gated, choices="template")
    assert_right(gradients(run(*args), args), gated, args)
    result = run(*args)
    for options in {"retain_graph": True}, {"create_graph": True}, {}:
        assert_right(gradients(result, args, **options), gated, args)
    assert len(taken) == 4


@pytest.mark.parametrize(
    "hold",
    [
        lambda x: x,
        lambda x: x.detach(),
        lambda x: x[1:],
        torch.Tensor.untyped_storage,
        lambda x: torch.from_dlpack(x.detach()),
        lambda x: torch.ones_like(x, requires_grad=True) * x,
    ],
    ids=["tensor", "alias", "view", "storage", "dlpack", "another_graph"],
)
def test_a_value_that_the_caller_holds_is_left_alone(hold, device, taken):
    args = operands(gated, device)
    result = compiled(gated, choices="template")(*args)
    _held = hold(hidden_values(result)[0])
    assert_right(gradients(result, args), gated, args)
    assert len(taken) == 1


def in_numpy(x):
    return x.detach().cpu().numpy().copy()


@pytest.mark.parametrize(
    ("pack", "unpack", "count"),
    [
        (torch.clone, lambda x: x, 0),
        (torch.clone, torch.clone, 2),
        (in_numpy, torch.from_numpy, 0),
        (torch.clone, lambda x: x.clone().share_memory_(), 0),
        (torch.clone, lambda x: torch.stack([x, x])[1].detach(), 0),
    ],
    ids=["kept", "copied", "numpy", "shared", "part"],
)
def test_hooks_give_up_only_memory_of_the_tensors_own(pack, unpack, count, taken):
    args, run, packed = operands(gated, "cpu"), compiled(gated, choices="template"), []
    with saved_tensors_hooks(lambda x: packed.append(pack(x)) or packed[-1], unpack):
        result = run(*args)
    assert_right(gradients(result, args), gated, args)
    assert len(taken) == count


@pytest.mark.parametrize("use_reentrant", [False, True])
def test_a_checkpoint_around_the_function(use_reentrant, device, taken):
    args = operands(gated, device)
    result = checkpoint(compiled(gated, choices="template"), *args, use_reentrant=use_reentrant)
    result.backward(result.detach())
    assert_right([x.grad for x in args], gated, args)
    assert len(taken) == 2


def test_inputs_results_and_incoming_gradients_are_not_written_over(device, taken):
    """Another stream may still read them."""
    first, second = compiled(torch.sigmoid), compiled(torch.sin)
    x = torch.randn(600, 512, device=device, requires_grad=True)
    (second(first(x) * 2) * x).sum().backward()
    torch.testing.assert_close(x.grad, *torch.autograd.grad(((x.sigmoid() * 2).sin() * x).sum(), x))
    assert not taken


def test_a_gradient_that_is_returned_lies_over_a_saved_value(device, taken):
    def f(x, w, scale):
        return (x @ w) * scale

    x, w = torch.randn(ROWS, WIDTH, device=device), torch.randn(WIDTH, HIDDEN, device=device)
    scale = torch.randn(ROWS, HIDDEN, device=device, requires_grad=True)
    result = compiled(f)(x, w, scale)
    addresses = [value.data_ptr() for value in hidden_values(result)]
    result.backward(scale.detach())
    torch.testing.assert_close(scale.grad, (x @ w) * scale, atol=1e-4, rtol=1e-4)
    assert taken == [scale.numel()]
    assert scale.grad.data_ptr() in addresses


def test_changing_sizes(device, taken):
    run = compiled(biased, dynamic=True, choices="template")
    for rows in 200, 131, 77:
        args = operands(biased, device, rows=rows)
        assert_right(gradients(run(*args), args), biased, args)
    assert taken == [200 * HIDDEN, 131 * HIDDEN, 77 * HIDDEN]


@needs_gpu
@pytest.mark.parametrize(("block", "rows"), [(packed_gated, 48), (gated, 8219), (biased, 8219)])
def test_tuned_kernels_with_many_tiles(block, rows, taken):
    args = operands(block, "cuda", torch.bfloat16, rows, 768, 3072)
    result = compiled(block, tune="fast", choices="template")(*args)
    apart = gradients(result, args, retain_graph=True)
    torch.testing.assert_close(gradients(result, args), apart, atol=0, rtol=0)
    assert taken
