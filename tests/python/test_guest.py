"""Rabbet inside someone else's process: threads, streams, memory and interruptions."""

import concurrent.futures
import gc
import os
import subprocess
import sys
import weakref

import pytest
import torch

from comparison import compiled, needs_gpu, whole
from rabbet.device import Device


def block(x, w):
    y = (x @ w).relu()
    return ((y - y.mode(1, keepdim=True).values) @ w).t()


def operands(device):
    return whole(device, 24, 16), whole(device, 16, 16)


def test_calls_from_several_threads(device):
    """Under fullgraph, PyTorch 2.11 would then skip frames in the tests that follow."""
    run, inputs = compiled(block, fullgraph=False), [operands(device) for _ in range(200)]
    run(*inputs[0])
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda args: run(*args), inputs))
    torch.testing.assert_close(results, [block(*args) for args in inputs])


def resident_bytes():
    with open("/proc/self/statm") as statm:
        return int(statm.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def test_ten_thousand_calls_leak_nothing(device):
    run, (x, w) = compiled(block), operands(device)

    def footprint(calls):
        for _ in range(calls):
            run(x, w)
        gc.collect()
        on_gpu = torch.cuda.memory_allocated() if device == "cuda" else 0
        return (sys.getrefcount(x), on_gpu), sys.getallocatedblocks(), resident_bytes()

    before, after = footprint(500), footprint(10_000)
    assert after[0] == before[0]
    assert after[1] - before[1] < 1000
    assert after[2] - before[2] < 1 << 20


def test_a_call_keeps_none_of_its_tensors(device):
    run, args = compiled(block), operands(device)
    run(*operands(device))
    references = [weakref.ref(tensor) for tensor in (*args, run(*args))]
    del args
    assert [reference() for reference in references] == [None] * 3


def test_running_out_of_memory_leaves_the_function_usable(device):
    def f(x, n):
        return x.expand(n, 8) + 1

    run, x = compiled(f, dynamic=True), whole(device, 8)
    run(x, 4)
    failure = torch.OutOfMemoryError if device == "cuda" else RuntimeError
    with pytest.raises(failure, match=r"out of memory|can't allocate memory"):
        run(x, 2**44)
    torch.testing.assert_close(run(x, 5), f(x, 5))


def test_without_memory_to_tune_in_a_function_runs_untuned(device, tmp_path, monkeypatch):
    monkeypatch.setenv("RABBET_CACHE_DIR", str(tmp_path))
    scratch = Device.scratch
    monkeypatch.setattr(Device, "scratch", lambda self, size: scratch(self, 2**50))
    args = operands(device)
    with pytest.warns(RuntimeWarning, match="is not tuned: there is no room"):
        torch.testing.assert_close(compiled(block, tune="fast")(*args), block(*args))


# The first kernel's compiler signals its whole process group, as a terminal would.
INTERRUPTING_COMPILER = """#!/bin/sh
if [ "$1" != --version ] && rm "$0.marker" 2>/dev/null; then
  kill -INT 0
fi
exec c++ "$@"
"""

INTERRUPTED = """
import signal, torch, rabbet
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits "ignore"
x = torch.ones(16, 16)
run = torch.compile(lambda x: x @ x, backend="rabbet")
try:
    run(x)
except KeyboardInterrupt:
    print("stopped")
report = rabbet.explain(lambda x: x @ x, x).to_dict()
assert report["choices_measured"] > 0, "the first compilation went on to its end"
assert "could not compile" not in str(report), "a killed compiler counts against its choice"
print(run(x).mean().item())
"""


def test_ctrl_c_stops_a_compilation_and_the_next_one_works(tmp_path):
    compiler = tmp_path / "compiler"
    compiler.write_text(INTERRUPTING_COMPILER)
    compiler.chmod(0o700)
    compiler.with_suffix(".marker").touch()
    done = subprocess.run(
        [sys.executable, "-c", INTERRUPTED],
        env=os.environ | {"CXX": str(compiler), "RABBET_CACHE_DIR": str(tmp_path / "cache")},
        start_new_session=True,
        stdout=subprocess.PIPE,
        text=True,
    )
    assert done.stdout.split() == ["stopped", "16.0"]


@needs_gpu
def test_work_goes_to_the_current_stream():
    run, (x, w) = compiled(block), operands("cuda")
    run(x, w)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        result = run(x.neg_(), w)
    torch.cuda.synchronize()
    torch.testing.assert_close(result, block(x, w))


@needs_gpu
def test_a_call_can_be_captured_in_a_cuda_graph():
    run, (x, w) = compiled(block), operands("cuda")
    run(x, w)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = run(x, w)
    x.neg_()
    graph.replay()
    torch.testing.assert_close(result, block(x, w))


BAD_INDEX = """
import sys, torch
def gather(x, w, table, positions):
    return x @ w + table[positions]
def scatter(x, w, table, positions):
    return table.index_copy(0, positions, x @ w + 1)[4]
f, rows, choices = globals()[sys.argv[1]], int(sys.argv[2]), sys.argv[3]
x, w, table = (torch.ones(n, 128, device="cuda").bfloat16() for n in (rows, 128, 5))
run = torch.compile(f, backend="rabbet", options={"choices": choices, "tune": "off"})
for position in (4, 5):
    print(run(x, w, table, torch.full([rows], position, device="cuda")).mean().item(), flush=True)
"""


@needs_gpu
@pytest.mark.parametrize(
    "arguments",
    ["gather 8 template", "gather 512 template", "gather 512 library", "scatter 512 template"],
)
def test_an_index_out_of_range_is_a_device_assertion(arguments):
    command = [sys.executable, "-c", BAD_INDEX, *arguments.split()]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.stdout.splitlines()[0] == "129.0"
    assert "device-side assert triggered" in done.stderr
