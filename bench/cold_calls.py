"""Times the first call of each model of `models.py`, with empty caches.

    python bench/cold_calls.py [--racers rabbet,inductor] [NAME ...]

Each model and racer has a new process, in which the model has run once in eager. One racer's
processes all compile at once, while the others wait.
"""

import argparse
import multiprocessing
import os
import tempfile
import time
from multiprocessing.synchronize import Barrier

import torch

import models
from race import Turns, build
from workloads import Maker

CACHES = ("RABBET_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR")


@torch.no_grad()
def first_call(name: str, racer: str, racers: list[str], turns: Barrier) -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model, args = models.WORKLOADS[name][1](Maker(device))
    model(*args).sum().item()
    for turn in racers:
        turns.wait()
        if turn == racer:
            start = time.perf_counter()
            build(racer, model, Turns())(*args).sum().item()
            print(f"{name:16} {racer:12} {time.perf_counter() - start:5.1f} s", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("only", nargs="*", help="names of models (default: all)")
    parser.add_argument("--racers", default="rabbet,inductor")
    options = parser.parse_args()
    names, racers = options.only or list(models.WORKLOADS), options.racers.split(",")
    if unknown := set(names) - set(models.WORKLOADS):
        parser.error(f"there is no model named {', '.join(sorted(unknown))}")
    context = multiprocessing.get_context("spawn")
    turns = context.Barrier(len(names) * len(racers), timeout=900)
    os.environ["CUDA_CACHE_DISABLE"] = "1"  # NVRTC keeps a cache of its own
    with tempfile.TemporaryDirectory() as folder:
        processes = []
        for name in names:
            for racer in racers:
                os.environ.update({cache: tempfile.mkdtemp(dir=folder) for cache in CACHES})
                processes.append(
                    context.Process(target=first_call, args=(name, racer, racers, turns))
                )
                processes[-1].start()
        for process in processes:
            process.join()
    raise SystemExit(any(process.exitcode for process in processes))


if __name__ == "__main__":
    main()
