"""Times Rabbet's own share of a first call: all but PyTorch's tracing and running the model.

    python bench/compile_time.py [models] [layers] [lengths]

Each is compiled once beforehand in another process, so the figures are for warm caches.
"""

import argparse
import contextlib
import copy
import multiprocessing
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from unittest import mock

import torch
import transformers as hf

import models
import rabbet
from rabbet import backend, explanation
from workloads import Maker

MAKER = Maker("cuda" if torch.cuda.is_available() else "cpu")


@contextlib.contextmanager
def timing(module: object, name: str, seconds: list[float]) -> Iterator[None]:
    function = getattr(module, name)

    def timed(*args: Any, **kwargs: Any) -> Any:
        start = time.perf_counter()
        result = function(*args, **kwargs)
        seconds.append(time.perf_counter() - start)
        return result

    with mock.patch.object(module, name, timed):
        yield


def own_share(model: Callable[..., object], args: Sequence[torch.Tensor]) -> str:
    torch.compiler.reset()
    model(*args)  # so that PyTorch has loaded its libraries
    seconds: list[float] = []
    with timing(explanation, "translate", seconds), timing(backend, "tune_attention", seconds):
        report = rabbet.explain(model, *args).to_dict()
    planning = report["planning_seconds"]
    return (
        f"own share {sum(seconds) + planning:.3f} s, of which planning {planning:.3f} s; "
        f"{len(report['sources'])} kernels, {report['kernels_compiled']} compiled now"
    )


def whole_models() -> Iterator[str]:
    for name, (_, make) in models.WORKLOADS.items():
        yield f"{name}: {own_share(*make(MAKER))}"


def layers() -> Iterator[str]:
    config = copy.deepcopy(models.LLAMA_1B)
    config.update({"hidden_size": 256, "intermediate_size": 512, "vocab_size": 1024})
    # Each count is planned in turn with its own width of batch, so that neither finds the other's
    # decisions in the process.
    for batch, count in ((2, 4), (3, 40)):
        config.num_hidden_layers = count
        model = hf.LlamaForCausalLM(config).to(MAKER.device, MAKER.dtype).eval()
        tokens = torch.randint(config.vocab_size, (batch, 64), device=MAKER.device)
        share = own_share(models.FirstOutput(model, use_cache=False), [tokens])
        yield f"Llama of {count} layers: {share}"


def lengths() -> Iterator[str]:
    """What the first call at a length takes beyond the second, in a bucket that has been seen."""
    model = hf.GPT2LMHeadModel(hf.GPT2Config(n_embd=192)).to(MAKER.device, MAKER.dtype).eval()
    function = models.FirstOutput(model, use_cache=False, logits_to_keep=1)
    run = torch.compile(function, backend="rabbet", dynamic=True)

    def milliseconds(length: int) -> float:
        tokens = torch.zeros(1, length, dtype=torch.long, device=MAKER.device)
        start = time.perf_counter()
        run(tokens)[0, 0, 0].item()
        return 1e3 * (time.perf_counter() - start)

    extra = [milliseconds(length) - milliseconds(length) for length in range(65, 129)]
    yield f"GPT-2, a new length: {statistics.median(extra):.1f} ms more, as a median"


MEASURES = {"models": whole_models, "layers": layers, "lengths": lengths}


@torch.no_grad()
def measure(names: Sequence[str], is_shown: bool) -> None:
    torch.manual_seed(0)
    for name in names:
        for line in MEASURES[name]():
            if is_shown:
                print(line, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("only", nargs="*", help=f"any of {', '.join(MEASURES)} (default: all)")
    names = parser.parse_args().only or list(MEASURES)
    if unknown := set(names) - set(MEASURES):
        parser.error(f"there is no measure named {', '.join(sorted(unknown))}")
    warming = multiprocessing.get_context("spawn").Process(target=measure, args=(names, False))
    warming.start()
    warming.join()
    measure(names, True)


if __name__ == "__main__":
    main()
