"""Races what `race.py` leaves out: work where the host's time or memory counts too.

    python bench/wall_time.py [--racers inductor,rabbet] [call] [training] [generate] [memory]

Times are wall times, the median of rounds in which the racers take turns.
"""

import argparse
import copy
import functools
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch
import transformers as hf

import models
from peak_memory import peak_bytes
from race import Turns, build
from workloads import Maker

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
NEW_TOKENS = 128
Results = Iterator[tuple[str, dict[str, float]]]


def seconds(runs: dict[str, Callable[[], object]], repeats: int, rounds: int) -> dict[str, float]:
    """For one call of each. The first round only warms them."""

    def timed(run: Callable[[], object]) -> float:
        start = time.perf_counter()
        for _ in range(repeats):
            run()
        if DEVICE == "cuda":
            torch.cuda.synchronize()
        return (time.perf_counter() - start) / repeats

    times = [{racer: timed(run) for racer, run in runs.items()} for _ in range(1 + rounds)]
    return {racer: statistics.median(turn[racer] for turn in times[1:]) for racer in runs}


@torch.no_grad()
def call(racers: list[str]) -> Results:
    def chain(x: torch.Tensor, w: torch.Tensor, products: int) -> torch.Tensor:
        for _ in range(products):
            x = (x @ w).relu()
        return x

    maker = Maker(DEVICE)
    x, w = maker.x(128, 64), maker.w(64, 64)
    functions = {
        "one small kernel": lambda x, w: (x + 1).relu(),
        "one small product": functools.partial(chain, products=1),
        "33 small products": functools.partial(chain, products=33),
    }
    for name, function in functions.items():
        runs = {racer: functools.partial(build(racer, function, Turns()), x, w) for racer in racers}
        yield f"{name}, us a call", {r: 1e6 * s for r, s in seconds(runs, 200, 9).items()}


def training(racers: list[str]) -> Results:
    """GPT-2 with dropout under autocast: forward and backward compiled, then fused AdamW."""
    with torch.device(DEVICE):
        original = hf.GPT2LMHeadModel(hf.GPT2Config()).train()
        tokens = torch.randint(original.config.vocab_size, (8, Maker(DEVICE).rows(512)))

    def make_step(racer: str) -> Callable[[], None]:
        model = copy.deepcopy(original)
        optimizer = torch.optim.AdamW(model.parameters(), fused=True)
        loss_of = build(racer, lambda x: model(x, labels=x, use_cache=False).loss, Turns())

        def step() -> None:
            with torch.autocast(DEVICE, torch.bfloat16, enabled=DEVICE == "cuda"):
                loss = loss_of(tokens)
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()

        return step

    times = seconds({racer: make_step(racer) for racer in racers}, 3, 5)
    yield "GPT-2 training step, ms", {racer: 1e3 * s for racer, s in times.items()}


@torch.no_grad()
def generate(racers: list[str]) -> Results:
    """Hugging Face's own loop with a static cache, compiled with `reduce-overhead`."""
    with torch.device(DEVICE):
        original = hf.LlamaForCausalLM(models.LLAMA_1B).to(Maker(DEVICE).dtype).eval()

    def make_run(racer: str, prompt: torch.Tensor) -> Callable[[], object]:
        options: dict[str, Any] = {"disable_compile": True}
        if racer != "eager":
            options = {"compile_config": hf.CompileConfig(backend=racer, dynamic=False)}
        return functools.partial(
            copy.deepcopy(original).generate,
            prompt,
            attention_mask=torch.ones_like(prompt),
            min_new_tokens=NEW_TOKENS,
            max_new_tokens=NEW_TOKENS,
            do_sample=False,
            cache_implementation="static",
            pad_token_id=0,
            **options,
        )

    for batch in (1, 16):
        torch.compiler.reset()
        prompt = torch.randint(original.config.vocab_size, (batch, 16), device=DEVICE)
        times = seconds({racer: make_run(racer, prompt) for racer in racers}, 1, 5)
        rates = {racer: batch * NEW_TOKENS / s for racer, s in times.items()}
        yield f"Llama generate at batch {batch}, tokens a second", rates


@torch.no_grad()
def memory(racers: list[str]) -> Results:
    def peak(run: Callable[[], object]) -> float:
        run()
        return peak_bytes(run, DEVICE) / 1e6

    for name, (_, make) in models.WORKLOADS.items() if DEVICE == "cuda" else ():
        torch.compiler.reset()
        model, args = make(Maker(DEVICE))
        runs = {racer: functools.partial(build(racer, model, Turns()), *args) for racer in racers}
        yield f"{name}, peak MB of a call", {racer: peak(run) for racer, run in runs.items()}


def main() -> None:
    races = {race.__name__: race for race in (call, training, generate, memory)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("only", nargs="*", help=f"any of {', '.join(races)} (default: all)")
    parser.add_argument("--racers", default="inductor,rabbet")
    arguments = parser.parse_args()
    if unknown := set(arguments.only) - set(races):
        parser.error(f"there is no race named {', '.join(sorted(unknown))}")
    torch.manual_seed(0)
    for name in arguments.only or races:
        for label, figures in races[name](arguments.racers.split(",")):
            cells = (f"{racer} {figure:.1f}" for racer, figure in figures.items())
            print(f"{label:48}", " | ".join(cells), flush=True)


if __name__ == "__main__":
    main()
