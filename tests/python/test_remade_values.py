"""Values that the backward pass makes again in an epilogue, instead of saving them."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

from comparison import assert_as_accurate, compiled, report_of

ROWS, WIDTH, HIDDEN = 96, 64, 160


def tanh_gelu(x):
    return 0.5 * x * (1 + torch.tanh(0.8 * (x + 0.04 * x**3)))


class WrittenRMSNorm(nn.RMSNorm):
    def forward(self, x):
        wide = x.to(torch.promote_types(x.dtype, torch.float32))
        return self.weight * (wide * (wide.square().mean(-1, True) + 1e-6).rsqrt()).to(x.dtype)


class Block(nn.Module):
    """An `activation` of two arguments is gated."""

    def __init__(self, norm, activation, operands=1):
        super().__init__()
        self.norm, self.activation = norm(WIDTH), activation
        self.ups = nn.ModuleList(nn.Linear(WIDTH, HIDDEN) for _ in range(operands))
        self.down = nn.Linear(HIDDEN, WIDTH)
        for parameter in self.norm.parameters():
            nn.init.normal_(parameter)

    def forward(self, x):
        normed = self.norm(x)
        return x + self.down(self.activation(*(up(normed) for up in self.ups)))


BLOCKS = {
    "gelu": lambda: Block(nn.LayerNorm, F.gelu),
    "written_gelu": lambda: Block(nn.RMSNorm, tanh_gelu),
    "swiglu": lambda: Block(WrittenRMSNorm, lambda gate, up: F.silu(gate) * up, 2),
}


def step(run, block, x):
    """The result and the gradients, and the widths of the activations that were saved for them."""
    x = x.detach().requires_grad_()
    torch.manual_seed(1)
    y = run(x)
    saved = getattr(y.grad_fn, "saved_tensors", ())
    sizes = {t.data_ptr(): t.numel() // len(x) for t in saved if len(x) in t.shape}
    gradients = torch.autograd.grad(y, [x, *block.parameters()], y.detach().cos())
    return (y, *gradients), sorted(size for size in sizes.values() if size > 1)


def assert_trains_alike(function, block, x, widths, run=None):
    got, saved = step(compiled(function) if run is None else run, block, x)
    torch.testing.assert_close(got, step(function, block, x)[0], atol=1e-3, rtol=1e-4)
    assert saved == widths


@pytest.mark.parametrize("kind", BLOCKS)
def test_a_block_saves_only_its_input_and_its_products(kind, device):
    block, x = BLOCKS[kind]().to(device), torch.randn(ROWS, WIDTH, device=device)
    assert_trains_alike(block, block, x, [WIDTH] + [HIDDEN] * len(block.ups))


@pytest.mark.parametrize("kind", ["gelu", "swiglu"])
def test_they_are_made_by_hoppers_kernels_for_their_gradients(kind):
    block = BLOCKS[kind]()

    def train(x):
        with torch.autocast("cpu", torch.bfloat16):
            y = block(x)
        y.backward(x.detach())

    x = torch.randn(256, WIDTH, requires_grad=True)
    steps = report_of(train, x, target="cuda:sm_90a", choices="template")["steps"]
    remakes = [step for step in steps if "in_epilogue_of" in step["ops"]]
    assert [step["kind"] for step in remakes] == ["template"]
    later = [step["outputs"] for step in steps[steps.index(remakes[0]) :] if step["kind"] == "loop"]
    (of_norm,) = (outputs for outputs in later if f"bf16[256, {WIDTH}]" in outputs)
    assert f"f32[256, {WIDTH}]" in of_norm
    assert {"aten.gelu_backward", "aten.silu_backward"} & set(remakes[0]["ops"])
    loops = [step for step in steps if step["kind"] == "loop"]
    assert not [step for step in loops if {"aten.gelu", "aten.silu"} & set(step["ops"])]


def test_changing_rows(device):
    block = BLOCKS["gelu"]().to(device)
    run = compiled(block, dynamic=True)
    for rows in (24, 40):
        x = torch.randn(rows, WIDTH, device=device)
        assert_trains_alike(block, block, x, [WIDTH, HIDDEN], run)


@pytest.mark.parametrize("autocast", [False, True])
def test_sixteen_bit_gradients_are_as_accurate_as_eagers(autocast, device):
    """The mean is far from 0, so that a norm made from a rounded mean would show."""
    block = BLOCKS["gelu"]().to(device).bfloat16()
    x = (torch.randn(ROWS, WIDTH, device=device) + 20).bfloat16()
    weights = torch.randn_like(x)

    def gradients(wrap, dtype):
        own = BLOCKS["gelu"]().to(device, dtype)
        own.load_state_dict(block.state_dict())
        with torch.autocast(device, torch.bfloat16, enabled=dtype == torch.float32):
            y = wrap(own)(x.to(dtype))
        return torch.autograd.grad(y, [own.ups[0].weight, own.down.weight], weights.to(dtype))

    dtype = torch.float32 if autocast else torch.bfloat16
    runs = (compiled, dtype), (lambda own: own, dtype), (lambda own: own, torch.float64)
    for three in zip(*(gradients(*run) for run in runs), strict=True):
        assert_as_accurate(*three)


def test_a_value_that_would_take_a_pass_is_saved(device):
    """The left operand is needed for the right one's gradient, which comes before its own."""
    block = BLOCKS["gelu"]().to(device)

    def f(x):
        hidden = F.gelu(block.ups[0](block.norm(x)))
        return block.down(hidden @ (hidden.t() @ hidden / ROWS).tanh())

    x = torch.randn(ROWS, WIDTH, device=device)
    assert_trains_alike(f, block, x, [WIDTH] + [HIDDEN] * 3)


def test_an_input_that_is_updated_is_not_read_again(device):
    block, x = BLOCKS["gelu"]().to(device), torch.randn(ROWS, WIDTH, device=device)
    block.register_buffer("shift", torch.zeros(HIDDEN, device=device))

    def f(x):
        y = block.down(F.gelu(block.ups[0](block.norm(x))) + block.shift)
        block.shift.add_(1)
        return y

    got = step(compiled(f), block, x)[0]
    block.shift.zero_()
    torch.testing.assert_close(got, step(f, block, x)[0], atol=1e-3, rtol=1e-4)


def test_a_checkpoint_and_a_budget_still_save_less(device):
    block, x = BLOCKS["gelu"]().to(device), torch.randn(ROWS, WIDTH, device=device)
    assert_trains_alike(lambda x: checkpoint(block, x, use_reentrant=False), block, x, [WIDTH])
    with torch._functorch.config.patch(activation_memory_budget=0.1):
        assert_trains_alike(block, block, x, [WIDTH])
