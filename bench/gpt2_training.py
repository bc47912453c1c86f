"""Trains GPT-2 as people do: fp32 weights, autocast, dropout, clipping and AdamW.

    python bench/gpt2_training.py [--text FILE] [--racers eager,inductor,rabbet,rabbet-fused]

It prints the wall time of a whole step, the median of rounds in which the racers take turns, and
the step's peak memory, with the weights and the optimizer's state. `rabbet-fused` has
`random="fused"`. With `--text`, each racer then trains on the file's bytes without dropout, from
the same weights and on the same batches, and its losses are compared with eager's.
"""

import argparse
import copy
import pathlib

import torch
import transformers as hf

from peak_memory import peak_bytes
from race import size
from wall_time import DEVICE, seconds

BACKENDS = {
    "eager": None,
    "inductor": {"backend": "inductor"},
    "max-autotune": {"backend": "inductor", "mode": "max-autotune-no-cudagraphs"},
    "rabbet": {"backend": "rabbet"},
    "rabbet-fused": {"backend": "rabbet", "options": {"random": "fused"}},
}
LEARNING_RATE = 3e-4
WARM_UP_STEPS = 20


class Trainer:
    """Only the model is compiled. Clipping and the fused AdamW are PyTorch's for every racer."""

    def __init__(self, racer: str, original: hf.GPT2LMHeadModel) -> None:
        self.model = copy.deepcopy(original).to(DEVICE)
        self.optimizer = torch.optim.AdamW(self.model.parameters(), LEARNING_RATE, fused=True)
        self.schedule = torch.optim.lr_scheduler.LinearLR(
            self.optimizer, 1 / WARM_UP_STEPS, total_iters=WARM_UP_STEPS
        )

        def loss_of(tokens: torch.Tensor) -> torch.Tensor:
            return self.model(tokens, labels=tokens, use_cache=False).loss

        backend = BACKENDS[racer]
        self.loss_of = torch.compile(loss_of, dynamic=False, **backend) if backend else loss_of

    def step(self, tokens: torch.Tensor) -> torch.Tensor:
        with torch.autocast(DEVICE, torch.bfloat16):
            loss = self.loss_of(tokens)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self.model.parameters(), 1.0)
        self.optimizer.step()
        self.schedule.step()
        self.optimizer.zero_grad()
        return loss.detach()

    def resident_bytes(self) -> int:
        return size([list(self.model.parameters()), list(self.optimizer.state.values())])


def make_model(options: argparse.Namespace, dropout: float) -> hf.GPT2LMHeadModel:
    config = hf.GPT2Config(
        n_layer=options.layers,
        n_embd=options.width,
        n_head=options.width // 64,
        n_positions=options.length,
        vocab_size=options.vocabulary,
        bos_token_id=0,
        eos_token_id=0,
        **dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop"), dropout),
    )
    torch.manual_seed(0)
    model = hf.GPT2LMHeadModel(config).train()
    model.loss_type = "ForCausalLM"  # the default, but choosing it logs, which breaks the graph
    return model


def race_steps(options: argparse.Namespace) -> None:
    original = make_model(options, dropout=0.1)
    tokens = torch.randint(options.vocabulary, (options.batch, options.length), device=DEVICE)
    trainers = {racer: Trainer(racer, original) for racer in options.racers}
    steps = {racer: lambda x=trainer: x.step(tokens) for racer, trainer in trainers.items()}
    for racer, time in seconds(steps, repeats=5, rounds=options.rounds).items():
        peak = trainers[racer].resident_bytes() + peak_bytes(steps[racer], DEVICE)
        print(f"{racer:14} {1e3 * time:8.2f} ms a step, peak {peak / 1e6:9.1f} MB", flush=True)


def compare_losses(options: argparse.Namespace, text: bytes) -> None:
    original = make_model(options, dropout=0.0)
    windows = torch.frombuffer(bytearray(text), dtype=torch.uint8).unfold(0, options.length, 1)
    batches = windows[torch.randint(len(windows), (options.steps, options.batch))].to(DEVICE).long()
    curves = {}
    for racer in dict.fromkeys(["eager", *options.racers]):
        if racer != "rabbet-fused":  # without dropout it is `rabbet`
            trainer = Trainer(racer, original)
            curve = curves[racer] = torch.stack([trainer.step(tokens) for tokens in batches])
            gaps = (curve - curves["eager"]).abs()
            print(
                f"{racer:14} loss {curve[0]:.4f} to {curve[-1]:.4f} in {options.steps} steps; "
                f"from eager's by {gaps.mean():.1e} on average, {gaps.max():.1e} at most",
                flush=True,
            )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--racers", default="eager,inductor,rabbet,rabbet-fused")
    parser.add_argument("--text", type=pathlib.Path, help="a file to train on")
    numbers = {"batch": 16, "length": 1024, "layers": 12, "width": 768, "vocabulary": 50257}
    for name, default in (numbers | {"steps": 200, "rounds": 7}).items():
        parser.add_argument(f"--{name}", type=int, default=default, help=f"default {default}")
    options = parser.parse_args()
    options.racers = options.racers.split(",")
    if unknown := set(options.racers) - set(BACKENDS):
        parser.error(f"there is no racer named {min(unknown)}; they are {', '.join(BACKENDS)}")
    try:
        text = None if options.text is None else options.text.read_bytes()
    except OSError as error:
        parser.error(str(error))
    if text is not None and (len(text) < options.length or options.vocabulary < 256):
        parser.error("the text must fill one sequence, and the vocabulary must hold every byte")

    if options.rounds:
        race_steps(options)
    if text is not None:
        torch.compiler.reset()
        compare_losses(options, text)


if __name__ == "__main__":
    main()
