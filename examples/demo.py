"""Compiles a small Llama-style model, checks it against eager, and prints the plan and speed-up."""

import copy
import statistics
import time
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import rabbet

VOCABULARY, HEAD_SIZE, LAYERS = 4096, 64, 4
ROUNDS = 15


def rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    low, high = x.chunk(2, dim=-1)
    return x * cos + torch.cat((-high, low), dim=-1) * sin


class Layer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.attention_norm, self.mlp_norm = (nn.RMSNorm(width, eps=1e-6) for _ in range(2))
        self.q, self.k, self.v, self.out = (nn.Linear(width, width, bias=False) for _ in range(4))
        self.gate, self.up = (nn.Linear(width, 3 * width, bias=False) for _ in range(2))
        self.down = nn.Linear(3 * width, width, bias=False)

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        h = self.attention_norm(x)
        q, k, v = (
            project(h).unflatten(-1, (-1, HEAD_SIZE)).transpose(1, 2)
            for project in (self.q, self.k, self.v)
        )
        q, k = rotate(q, cos, sin), rotate(k, cos, sin)
        attended = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.out(attended.transpose(1, 2).flatten(2))
        h = self.mlp_norm(x)
        return torch.add(x, self.down(F.silu(self.gate(h)) * self.up(h)))


class Model(nn.Module):
    def __init__(self, width: int, length: int) -> None:
        super().__init__()
        frequencies = 10000 ** -(torch.arange(0, HEAD_SIZE, 2) / HEAD_SIZE)
        angles = torch.outer(torch.arange(length), frequencies).repeat(1, 2)
        self.cos, self.sin = nn.Buffer(angles.cos()), nn.Buffer(angles.sin())
        self.embedding = nn.Embedding(VOCABULARY, width)
        self.layers = nn.ModuleList(Layer(width) for _ in range(LAYERS))
        self.norm = nn.RMSNorm(width, eps=1e-6)
        self.head = nn.Linear(width, VOCABULARY, bias=False)

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.embedding(tokens)
        for layer in self.layers:
            x = layer(x, self.cos, self.sin)
        logits: Tensor = self.head(self.norm(x))
        return logits


def seconds(function: Callable[[Tensor], Tensor], tokens: Tensor) -> float:
    start = time.perf_counter()
    function(tokens).flatten()[0].item()  # waits for the device
    return time.perf_counter() - start


def relative_error(result: Tensor, exact: Tensor) -> float:
    return float((result.double() - exact).norm() / exact.norm())


@torch.no_grad()
def main() -> None:
    torch.manual_seed(0)
    if torch.cuda.is_available():
        device, dtype, width, batch, length = "cuda", torch.bfloat16, 1024, 8, 1024
    else:
        device, dtype, width, batch, length = "cpu", torch.float32, 256, 2, 128
    model = Model(width, length).to(device, dtype)
    tokens = torch.randint(VOCABULARY, (batch, length), device=device)

    print(f"Compiling {LAYERS} layers of width {width} for the {device} in {dtype}\n")
    print(rabbet.explain(model, tokens))
    compiled = torch.compile(model, backend="rabbet")

    exact = copy.deepcopy(model).double()(tokens)
    eager_error, error = (relative_error(run(tokens), exact) for run in (model, compiled))
    print(f"\nError against float64: eager {eager_error:.1e}, Rabbet {error:.1e}")
    if not error <= 1.5 * eager_error + 1e-5:
        raise SystemExit("Rabbet's result is further from float64 than it should be")

    rounds = [(seconds(model, tokens), seconds(compiled, tokens)) for _ in range(ROUNDS)]
    eager_time, rabbet_time = (statistics.median(times) for times in zip(*rounds, strict=True))
    print(
        f"Time for one call: eager {eager_time * 1e3:.2f} ms, Rabbet {rabbet_time * 1e3:.2f} ms, "
        f"a speed-up of {eager_time / rabbet_time:.2f}"
    )


if __name__ == "__main__":
    main()
