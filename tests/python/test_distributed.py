"""Two processes on this machine, which share one cache, train a compiled model together."""

import copy
import datetime
import os
import subprocess
import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

from comparison import compiled

PROCESSES = 2


def data_parallel(model, mesh):
    return compiled(nn.parallel.DistributedDataParallel(model), fullgraph=False)


def fully_sharded(model, mesh):
    return compiled(fully_shard(model, mesh=mesh), fullgraph=False)


def tensor_parallel(model, mesh):
    """The collectives are inside the graphs here."""
    return compiled(
        parallelize_module(model, mesh, {"0": ColwiseParallel(), "2": RowwiseParallel()})
    )


def train_as_one_of_two(rank, rendezvous):
    dist.init_process_group(
        "gloo", f"file://{rendezvous}", datetime.timedelta(minutes=5), PROCESSES, rank
    )
    mesh = init_device_mesh("cpu", (PROCESSES,))
    for spread in (data_parallel, fully_sharded, tensor_parallel):
        torch.compiler.reset()
        torch.manual_seed(0)
        alone = nn.Sequential(nn.Linear(16, 32), nn.GELU(), nn.Linear(32, 16))
        shared = copy.deepcopy(alone)
        x = torch.randn(PROCESSES, 8, 16)
        mine = x if spread is tensor_parallel else x[rank]
        result = spread(shared, mesh)(mine)
        torch.testing.assert_close(result, alone(mine))
        result.square().mean().backward()
        alone(x).square().mean().backward()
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
