"""Two processes on this machine, which share one cache, train a compiled model together."""

import copy
import datetime
import os
import subprocess
import sys

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as funcol
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

from comparison import compiled

PROCESSES = 2


def data_parallel(model, mesh):
    """Each layer fills a bucket, so Dynamo cuts the graph between them."""
    wrapped = nn.parallel.DistributedDataParallel(model, bucket_cap_mb=1)
    return compiled(wrapped, fullgraph=False)


def fully_sharded(model, mesh):
    for layer in (model[0], model[2]):
        fully_shard(layer, mesh=mesh)
    return compiled(fully_shard(model, mesh=mesh), fullgraph=False)


def tensor_parallel(model, mesh):
    """The collectives are inside the graphs here."""
    return compiled(
        parallelize_module(model, mesh, {"0": ColwiseParallel(), "2": RowwiseParallel()})
    )


def check_order_of_collectives(rank, mesh):
    """One process uses the results in the other order, and must still start them in this one."""

    def f(a, b):
        first = funcol.all_reduce(a * 2, "sum", mesh)
        second = funcol.all_reduce(b + 1, "sum", mesh)
        return second.sin() - first if rank else first.cos() + second

    a, b = torch.arange(8.0) + rank, torch.arange(8.0) * -3
    torch.testing.assert_close(compiled(f)(a, b), f(a, b))


def train_as_one_of_two(rank, rendezvous):
    dist.init_process_group(
        "gloo", f"file://{rendezvous}", datetime.timedelta(minutes=5), PROCESSES, rank
    )
    mesh = init_device_mesh("cpu", (PROCESSES,))
    check_order_of_collectives(rank, mesh)
    for spread in (data_parallel, fully_sharded, tensor_parallel):
        torch.compiler.reset()
        torch.manual_seed(0)
        alone = nn.Sequential(nn.Linear(512, 1024), nn.GELU(), nn.Linear(1024, 512))
        shared = copy.deepcopy(alone)
        x = torch.randn(PROCESSES, 8, 512)
        mine = x if spread is tensor_parallel else x[rank]
        run = spread(shared, mesh)  # DDP's hooks last only as long as it does
        result = run(mine)
        torch.testing.assert_close(result, alone(mine))
        result.square().sum(-1).mean().backward()
        alone(x).square().sum(-1).mean().backward()
        for ours, theirs in zip(shared.parameters(), alone.parameters(), strict=True):
            gradient = ours.grad.full_tensor() if isinstance(ours.grad, DTensor) else ours.grad
            torch.testing.assert_close(gradient, theirs.grad)
        print(spread.__name__)
    dist.destroy_process_group()


def test_ddp_fsdp_and_tensor_parallelism_give_one_process_s_gradients(tmp_path):
    loopback = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""}
    command = [sys.executable, __file__, str(tmp_path / "rendezvous")]
    ranks = [
        subprocess.Popen([*command, str(rank)], env=loopback, stdout=subprocess.PIPE, text=True)
        for rank in range(PROCESSES)
    ]
    for output in [process.communicate()[0] for process in ranks]:
        assert output.split()[-3:] == ["data_parallel", "fully_sharded", "tensor_parallel"]
    assert [process.returncode for process in ranks] == [0, 0]


if __name__ == "__main__":
    train_as_one_of_two(int(sys.argv[2]), sys.argv[1])
