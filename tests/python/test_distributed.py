"""Two processes on this machine, which share one cache, train a compiled model together."""

import datetime
import os
import subprocess
import sys
from unittest import mock

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as funcol
import torch.nn.functional as F
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

from comparison import UNTUNED, compiled, report_of
from rabbet import backend
from rabbet.warm_start import pickling

PROCESSES = 2
WIDTH = 256  # so that a block fills DDP's first bucket of 1 MB
LENGTHS = (6, 10, 14)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.query, self.key, self.out = (nn.Linear(WIDTH, WIDTH) for _ in range(3))
        self.up, self.down = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH)

    def forward(self, x):
        normed = self.norm(x)
        q, k = (f(normed).unflatten(-1, (-1, 32)).transpose(1, 2) for f in (self.query, self.key))
        mixed = F.scaled_dot_product_attention(q, k, k, is_causal=True)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        return x + self.down(F.gelu(self.up(x)))


class Model(nn.Sequential):
    """Under a wrapper, Dynamo would not compile PyTorch's own `nn.Sequential.forward`."""

    def forward(self, x):
        for block in self:
            x = block(x)
        return x


def compile_blocks(model):
    for block in model:
        block.compile(backend="rabbet", fullgraph=True, options=UNTUNED)
    return model


def ddp_with_compiled_blocks(model, mesh):
    return nn.parallel.DistributedDataParallel(compile_blocks(model))


def ddp_cut_at_its_buckets(model, mesh):
    wrapped = nn.parallel.DistributedDataParallel(model, bucket_cap_mb=1)
    return compiled(wrapped, fullgraph=False)


def fsdp_with_compiled_blocks(model, mesh):
    for block in compile_blocks(model):
        fully_shard(block, mesh=mesh)
    return fully_shard(model, mesh=mesh)


def fsdp_compiled_whole(model, mesh):
    for block in model:
        fully_shard(block, mesh=mesh)
    return compiled(fully_shard(model, mesh=mesh), fullgraph=False)


def tensor_parallel(model, mesh):
    """The collectives are inside the graphs here."""
    columns = {name: ColwiseParallel() for name in ("query", "key", "up")}
    for block in model:
        parallelize_module(
            block, mesh, columns | {name: RowwiseParallel() for name in ("out", "down")}
        )
    return compile_blocks(model)


def train(spread, mesh, samples):
    """Each step's loss for each sample, and the last step's gradients."""
    torch.manual_seed(0)
    model = Model(Block(), Block())
    run = spread(model, mesh)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5, foreach=False)
    generator, losses = torch.Generator().manual_seed(1), []
    for length in LENGTHS:
        optimizer.zero_grad()
        x = torch.randn(2 * PROCESSES, length, WIDTH, generator=generator)
        losses.append(run(x[samples]).square().mean((1, 2)))
        losses[-1].mean().backward()
        optimizer.step()
    gradients = [parameter.grad for parameter in model.parameters()]
    return torch.stack(losses), [
        x.full_tensor() if isinstance(x, DTensor) else x for x in gradients
    ]


def follows_one_eager_process(spread):
    def check(rank, mesh):
        mine = slice(None) if spread is tensor_parallel else slice(2 * rank, 2 * rank + 2)
        losses, gradients = train(lambda model, _: model, mesh, slice(None))
        with (
            mock.patch.object(backend, "translate", wraps=backend.translate) as translate,
            mock.patch.object(pickling, "from_bytes", wraps=pickling.from_bytes) as load,
        ):
            torch.testing.assert_close(train(spread, mesh, mine), (losses[:, mine], gradients))
        # Both passes, for one length and then for any. The other process may have cached some.
        assert translate.call_count + load.call_count >= 4

    check.__name__ = spread.__name__
    return check


def collectives_start_in_their_order(rank, mesh):
    """One process uses the results in the other order, and must still start them in this one."""

    def f(a, b):
        first = funcol.all_reduce(a * 2, "sum", mesh)
        second = funcol.all_reduce(b + 1, "sum", mesh)
        return second.sin() - first if rank else first.cos() + second

    a, b = torch.arange(8.0) + rank, torch.arange(8.0) * -3
    torch.testing.assert_close(compiled(f)(a, b), f(a, b))


def assert_order(function, *args, expected):
    """`expected` names the products and collectives, as they run."""
    steps = [step for step in report_of(function, *args)["steps"] if step["kind"] != "loop"]
    names = [x["ops"][0].rpartition(".")[2] if x["kind"] == "host" else "mm" for x in steps]
    assert [name for name in names if name != "finish_before_wait"] == expected.split(), steps
    torch.testing.assert_close(compiled(function)(*args), function(*args))


def products_run_between_launch_and_wait(rank, mesh):
    def joined_after(x, a, b):
        """The second product has a sibling before the launch, and a reader after the wait."""
        total = funcol.all_reduce(x @ a, "sum", mesh).view(2, 4, 16)
        return (x @ b).relu().view(2, 4, 16) + total

    def with_an_independent_sibling(x, a, b):
        first = x @ a
        total = funcol.all_reduce(a.sum(0), "sum", mesh)
        return first, (x @ b) * total

    def pipelined(x, a, b):
        first = funcol.all_reduce(x[:4] @ a, "sum", mesh)
        second = funcol.all_reduce(x[4:] @ a, "sum", mesh)
        return first.relu() @ b + second

    args = torch.randn(8, 16) + rank, torch.randn(16, 16), torch.randn(16, 16)
    assert_order(joined_after, *args, expected="mm all_reduce mm wait_tensor")
    assert_order(with_an_independent_sibling, *args, expected="mm all_reduce mm wait_tensor")
    assert_order(
        pipelined, *args, expected="mm all_reduce mm all_reduce wait_tensor mm wait_tensor"
    )


def memory_in_flight_is_not_reused(rank, mesh):
    """The second process joins the gather only when the first has done the work beside it."""

    @torch.library.custom_op("test_distributed::meet", mutates_args=())
    def meet(x: torch.Tensor) -> torch.Tensor:
        if rank == 0:
            dist.barrier(side)
        return x.clone()

    def f(x, w):
        gathered = funcol.all_gather_tensor(x.sin(), 0, mesh)
        for _ in range(4):  # each has a scratch buffer of the gathered operand's size
            x = (x @ w).tanh()
        return meet(x).sum() * 0 + gathered

    meet.register_fake(torch.empty_like)
    side = dist.new_group()
    x, w = torch.arange(8 * 1024.0).view(8, 1024), torch.eye(1024)
    if rank == 1:
        dist.barrier(side)
    torch.testing.assert_close(compiled(f)(x + rank, w), torch.cat([x, x + 1]).sin())


SPREADS = (
    ddp_with_compiled_blocks,
    ddp_cut_at_its_buckets,
    fsdp_with_compiled_blocks,
    fsdp_compiled_whole,
    tensor_parallel,
)
CHECKS = (
    collectives_start_in_their_order,
    products_run_between_launch_and_wait,
    memory_in_flight_is_not_reused,
    *map(follows_one_eager_process, SPREADS),
)


def check_as_one_of_two(rank, rendezvous):
    dist.init_process_group(
        "gloo", f"file://{rendezvous}", datetime.timedelta(minutes=5), PROCESSES, rank
    )
    mesh = init_device_mesh("cpu", (PROCESSES,))
    torch._dynamo.config.fail_on_recompile_limit_hit = True
    for check in CHECKS:
        torch.compiler.reset()
        check(rank, mesh)
        print(check.__name__, flush=True)
    dist.destroy_process_group()


@pytest.fixture(scope="module")
def passed(tmp_path_factory):
    """The names of the checks that each process got through."""
    loopback = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""}
    command = [sys.executable, __file__, str(tmp_path_factory.mktemp("gloo") / "rendezvous")]
    ranks = [
        subprocess.Popen([*command, str(rank)], env=loopback, stdout=subprocess.PIPE, text=True)
        for rank in range(PROCESSES)
    ]
    return [process.communicate()[0].split() for process in ranks]


@pytest.mark.parametrize("name", [check.__name__ for check in CHECKS])
def test_two_processes(passed, name):
    assert all(name in names for names in passed)


if __name__ == "__main__":
    check_as_one_of_two(int(sys.argv[2]), sys.argv[1])
