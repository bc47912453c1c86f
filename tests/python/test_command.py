"""The `rabbet` command that pip installs, on what PyTorch dumps."""

import json
import pathlib
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from comparison import compiled, report_of

COMMAND = pathlib.Path(sys.executable).with_name("rabbet")

pytestmark = pytest.mark.skipif(not COMMAND.exists(), reason="needs an installed package")


def rabbet_json(*arguments):
    command = [COMMAND, "--json", *arguments, "--tune", "off"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return json.loads(done.stdout)


@pytest.fixture
def dumped_graphs(tmp_path, monkeypatch):
    monkeypatch.setenv("RABBET_DUMP_DIR", str(tmp_path))
    return lambda: sorted(tmp_path.glob("*-00-input.rabbet"))


def decode(tokens, positions, table, weight, cache):
    x = F.rms_norm(F.embedding(tokens, table), [16])
    q, k = (x @ weight).unflatten(-1, (4, 8)).transpose(1, 2).chunk(2, dim=1)
    cache.index_copy_(2, positions, k)
    return x + F.scaled_dot_product_attention(q, cache, cache).transpose(1, 2).flatten(2)


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_graph_with_attention_and_a_cache_replays_from_one_file(dynamic, dumped_graphs):
    args = torch.randint(9, (1, 5)), torch.arange(5), torch.randn(9, 16), torch.randn(16, 32)
    # Without its own kernel, the attention is a host call, whose operands the replay checks.
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        report = report_of(decode, *args, torch.zeros(1, 2, 7, 8), dynamic=dynamic)
    (graph,) = dumped_graphs()

    replayed = rabbet_json("explain", graph)
    # Only a process that has PyTorch can time a host call.
    assert replayed["steps"] == [step | {"microseconds": None} for step in report["steps"]]
    assert replayed["sources"] == report["sources"]

    tensors = rabbet_json("run", graph, "--check")["tensors"]
    assert {tensor["name"].split()[0] for tensor in tensors} == {"operand", "output", "input"}
    assert all(tensor["agrees"] for tensor in tensors)


def test_the_forward_and_backward_graphs_replay(dumped_graphs):
    def loss(x, weight, target):
        return F.cross_entropy(F.dropout(x, 0.1) @ weight, target)

    weight = torch.randn(16, 8, requires_grad=True)
    compiled(loss)(torch.randn(6, 16), weight, torch.randint(8, (6,))).backward()
    forward_and_backward = dumped_graphs()
    assert len(forward_and_backward) == 2
    for graph in forward_and_backward:
        assert all(tensor["agrees"] for tensor in rabbet_json("run", graph, "--check")["tensors"])
