"""Times one decoding step of a Llama at batch 1, over a half-full static cache.

    python bench/decoding.py [--model 1b|8b-int4] [--racers inductor,rabbet] [--kernels]

`8b-int4` has 16 layers of Llama 8B's width. Its weights are int4, unpacked in plain PyTorch.
The time is that of a CUDA graph of the step, the median of rounds in which the racers take turns.
The bytes that count are the linear layers' weights and the filled part of the cache.
"""

import argparse
import statistics
from collections.abc import Callable

import torch
import transformers as hf

import models
from frontier import from_int4
from race import Turns, build, error, longest_kernels, size
from zoo import llama

CAPACITY = 4096
FILLED = 2048
ROUNDS = 25
BYTES_A_MICROSECOND = 3.0e6
MODELS = {"1b": models.LLAMA_1B, "8b-int4": llama(16, 4096, 14336, 32, 8)}


class Int4Linear(torch.nn.Module):
    def __init__(self, weight: torch.Tensor) -> None:
        super().__init__()
        groups = weight.unflatten(1, (-1, 128))
        lowest, highest = groups.aminmax(dim=-1, keepdim=True)
        scale = (highest - lowest) / 15
        zero = (-lowest / scale).round()
        codes = (groups / scale + zero).round().clamp(0, 15).flatten(1).to(torch.uint8)
        self.packed = torch.nn.Buffer(codes[:, ::2] | codes[:, 1::2] << 4)
        self.scale, self.zero = torch.nn.Buffer(scale), torch.nn.Buffer(zero)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.linear(x, from_int4(self.packed, self.scale, self.zero))


class Decoder:
    def __init__(self, config: hf.PretrainedConfig, device: str, is_int4: bool) -> None:
        with torch.device(device):
            self.model = hf.LlamaForCausalLM(config).to(torch.bfloat16).eval()
            self.weight_bytes = 0
            for name, layer in list(self.model.named_modules()):
                if isinstance(layer, torch.nn.Linear):
                    used = Int4Linear(layer.weight) if is_int4 else layer
                    self.model.set_submodule(name, used)
                    self.weight_bytes += size(used.state_dict())
            self.cache = hf.StaticCache(config, max_cache_len=CAPACITY)
            prompt = torch.randint(config.vocab_size, (1, FILLED))
            self.model(prompt, past_key_values=self.cache, logits_to_keep=1)
            self.token = prompt[:, -1:].clone()

    def step(self, token: torch.Tensor) -> torch.Tensor:
        logits: torch.Tensor = self.model(token, past_key_values=self.cache).logits
        return logits

    def rewind(self) -> None:
        for layer in self.cache.layers:
            layer.cumulative_length.fill_(FILLED)

    def bytes_read(self) -> float:
        cache = size([(layer.keys, layer.values) for layer in self.cache.layers])
        return self.weight_bytes + cache * FILLED / CAPACITY

    def timer(self, run: Callable[[torch.Tensor], object]) -> Callable[[], float]:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            run(self.token)

        def microseconds() -> float:
            start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            graph.replay()  # keeps the GPU busy while the host queues the rest
            self.rewind()
            start.record()
            graph.replay()
            end.record()
            end.synchronize()
            return start.elapsed_time(end) * 1e3

        return microseconds


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--model", choices=MODELS, default="1b")
    parser.add_argument("--racers", default="inductor,rabbet")
    parser.add_argument("--kernels", action="store_true", help="print each racer's kernels")
    options = parser.parse_args()
    decoder = Decoder(MODELS[options.model], "cuda", options.model.endswith("int4"))
    eagers = decoder.step(decoder.token)
    timers, errors = {}, {}
    for racer in options.racers.split(","):
        run = build(racer, decoder.step, Turns())
        decoder.rewind()
        errors[racer] = error(run(decoder.token), eagers)
        timers[racer] = decoder.timer(run)
        if options.kernels:
            print(racer, *longest_kernels(run, [decoder.token]), sep="\n  ")
    rounds = [{racer: timer() for racer, timer in timers.items()} for _ in range(ROUNDS)]
    for racer in timers:
        time = statistics.median(turn[racer] for turn in rounds)
        share = decoder.bytes_read() / time / BYTES_A_MICROSECOND
        print(f"{racer:12} {time:7.1f} us, {share:.1%} of 3.0 TB/s, {errors[racer]:.0e} from eager")


if __name__ == "__main__":
    main()
