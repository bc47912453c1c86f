"""Races MiniLM as a package against AOTInductor and ONNX Runtime: `python bench/packages.py DIR`.

Each is exported for the same ranges of batch and length into DIR, unless it is already there. The
script times loading it and its first answer, and then calls at several shapes, with the racers
taking turns. ONNX Runtime (`pip install onnxruntime onnx`) races on the CPU only, with the
published ONNX file and with that file after its own optimiser for transformers.
"""

import argparse
import functools
import importlib.resources
import os
import pathlib
import resource
import shutil
import statistics
import subprocess
import time
from collections.abc import Callable
from typing import Any

import torch
import transformers as hf
from huggingface_hub import hf_hub_download
from safetensors.torch import save_file

import rabbet

MODEL, ONNX_MODEL = "sentence-transformers/all-MiniLM-L6-v2", "Xenova/all-MiniLM-L6-v2"
NAMES = "input_ids", "attention_mask", "token_type_ids"
SHAPES = (1, 16), (1, 128), (8, 50), (32, 128)
SIZES = {0: torch.export.Dim("batch", max=32), 1: torch.export.Dim("length", max=128)}

Inputs = tuple[torch.Tensor, ...]
Run = Callable[..., torch.Tensor]


class Encoder(torch.nn.Module):
    def __init__(self, is_published: bool) -> None:
        super().__init__()
        config = hf.BertConfig(num_hidden_layers=6, hidden_size=384, intermediate_size=1536)
        self.model = hf.AutoModel.from_pretrained(MODEL) if is_published else hf.BertModel(config)

    def forward(
        self, input_ids: torch.Tensor, attention_mask: torch.Tensor, token_type_ids: torch.Tensor
    ) -> torch.Tensor:
        return self.model(input_ids, attention_mask, token_type_ids).last_hidden_state


def request(batch: int, length: int, device: str) -> Inputs:
    """The first row is full, and the others are padded from at least half the length."""
    lengths = torch.randint(length // 2, length + 1, (batch, 1))
    lengths[0] = length
    tokens = torch.randint(1000, 30000, (batch, length))
    mask = (torch.arange(length) < lengths).long()
    return tuple(x.to(device) for x in (tokens, mask, torch.zeros_like(tokens)))


def export_rabbet(model: Encoder, example: Inputs, path: str) -> None:
    rabbet.export(model, example, path, dynamic_shapes=[SIZES] * 3)


def export_inductor(model: Encoder, example: Inputs, path: str) -> None:
    program = torch.export.export(model, example, dynamic_shapes=[SIZES] * 3)
    configs = {"freezing": True}  # its weights are constant too, so it may fold and repack them
    torch._inductor.aoti_compile_and_package(program, package_path=path, inductor_configs=configs)


def export_onnx(_model: Encoder, _example: Inputs, path: str, fuse: bool) -> None:
    from onnxruntime.transformers.optimizer import optimize_model

    published = hf_hub_download(ONNX_MODEL, "onnx/model.onnx")
    if fuse:
        optimize_model(published, "bert").save_model_to_file(path)
    else:
        shutil.copyfile(published, path)


def load_onnx(path: str) -> Run:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    # Threads that spin after a call would take cores from the next racer.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    types = {x.name: torch.int32 if "32" in x.type else torch.int64 for x in session.get_inputs()}

    def run(*inputs: torch.Tensor) -> torch.Tensor:
        named = {name: x.to(types[name]).numpy() for name, x in zip(NAMES, inputs, strict=True)}
        return torch.from_numpy(session.run(None, named)[0])

    return run


# For each racer: its file's suffix, how to write that, and how to load it.
RACERS: dict[str, tuple[str, Any, Callable[[str], Run]]] = {
    "rabbet": ("rbt", export_rabbet, rabbet.load),
    "aotinductor": ("pt2", export_inductor, torch._inductor.aoti_load_package),
    "onnxruntime": ("onnx", functools.partial(export_onnx, fuse=False), load_onnx),
    "onnxruntime-fused": ("fused.onnx", functools.partial(export_onnx, fuse=True), load_onnx),
}


def timed(work: Callable[[], Any], clock: Callable[[], float]) -> tuple[float, Any]:
    start = clock()
    result = work()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return clock() - start, result


def cpu_time_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def time_command(command: str, package: str, inputs: Inputs, cpu_time: bool) -> float:
    """The median for a whole process that loads the package and answers once."""
    file = f"{package}.inputs"
    save_file({name: x.cpu() for name, x in zip(NAMES, inputs, strict=True)}, file)
    words = [command, "run", package, "--inputs", file, "--outputs", f"{package}.outputs"]
    words += [f"--library-folder={folder}" for folder in rabbet.options.nvidia_folders()]
    threads = {"OMP_NUM_THREADS": str(torch.get_num_threads())}
    run = functools.partial(
        subprocess.run, words, check=True, capture_output=True, env=os.environ | threads
    )
    clock = cpu_time_of_children if cpu_time else time.perf_counter
    return statistics.median(timed(run, clock)[0] for _ in range(5))


def race(
    runs: dict[str, Run],
    inputs: Inputs,
    want: torch.Tensor,
    rounds: int,
    clock: Callable[[], float],
) -> dict[str, float]:
    tolerance = 1e-3 if want.dtype == torch.float32 else 0.1
    kept = inputs[1].bool()
    for name, run in runs.items():
        error = (run(*inputs) - want)[kept].float().norm() / want[kept].float().norm()
        assert error < tolerance, f"{name} differs from eager by {error}"
    times: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(rounds):
        for name, run in runs.items():
            times[name].append(timed(functools.partial(run, *inputs), clock)[0])
    return {name: statistics.median(own) for name, own in times.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=pathlib.Path)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--dtype", default="float32", choices=["float32", "float16", "bfloat16"])
    parser.add_argument("--racers", help=f"some of {','.join(RACERS)}")
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--cpu-time", action="store_true", help="one thread, by CPU time")
    parser.add_argument("--command", help="the C++ program `rabbet`; the default is pip's")
    parser.add_argument("--random-weights", action="store_true", help="needs no download")
    options = parser.parse_args()
    has_onnx = options.device == "cpu" and options.dtype == "float32" and not options.random_weights
    racers = options.racers.split(",") if options.racers else list(RACERS)[: 4 if has_onnx else 2]
    clock = time.process_time if options.cpu_time else time.perf_counter
    if options.cpu_time:
        torch.set_num_threads(1)

    torch.manual_seed(0)
    model = (
        Encoder(not options.random_weights).to(options.device, getattr(torch, options.dtype)).eval()
    )
    first = request(*SHAPES[0], options.device)
    options.folder.mkdir(parents=True, exist_ok=True)
    runs: dict[str, Run] = {}
    for name in racers:
        suffix, export, load = RACERS[name]
        path = str(options.folder / f"minilm_{options.device}_{options.dtype}.{suffix}")
        if not os.path.exists(path):
            export(model, request(4, 24, options.device), path)
        loading, runs[name] = timed(functools.partial(load, path), clock)
        answering, _ = timed(functools.partial(runs[name], *first), clock)
        print(f"{name}: loads in {loading:.3f} s, first answers in {answering:.3f} s", flush=True)
        if name == "rabbet":
            command = options.command or str(importlib.resources.files("rabbet_command") / "rabbet")
            seconds = time_command(command, path, first, options.cpu_time)
            print(f"rabbet run: {seconds:.3f} s for the whole process", flush=True)

    for shape in SHAPES:
        inputs = request(*shape, options.device)
        times = race(runs, inputs, model(*inputs), options.rounds, clock)
        row = "  ".join(f"{name} {1000 * seconds:.3f} ms" for name, seconds in times.items())
        peers = [seconds for name, seconds in times.items() if name != "rabbet"]
        ratio = f"  {min(peers) / times['rabbet']:.2f}x" if peers and "rabbet" in times else ""
        print(f"{shape[0]} x {shape[1]}: {row}{ratio}", flush=True)


if __name__ == "__main__":
    with torch.no_grad():
        main()
