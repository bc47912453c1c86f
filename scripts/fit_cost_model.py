"""Fits the constants of the cost models of the Hopper GEMM and the few-rows kernel.

    python scripts/fit_cost_model.py measure build/checked/cli/rabbet timings.jsonl
    python scripts/fit_cost_model.py fit build/checked/scripts/rabbet_cost_model timings.jsonl

`measure` needs an idle H100, on which it has the autotuner check and time every tiling of each
program. `fit` needs no GPU. It prints constants for src/targets/cuda/{hopper,few_rows}/estimate.h,
and compares them with those that are there. A fit is judged on programs that it has not seen.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import ir_programs as ir
import numpy as np
from explain_command import explain_regions
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]

MODELS = ["hopper", "few_rows"]
FOLDS = 4
ITERATIONS = 10
# Each constant is held near its present value this firmly, so that one which the timings say little
# about stays there. A timing has the weight 1.
ANCHOR = 0.3
# The autotuner times at least this many of the tilings with the best estimates.
TRIED = 2

# M, N and K. Between them: one wave and many, short and long K, lines that straddle those of L2,
# every path of the epilogue, and 1 to 64 rows.
SHAPES = {
    ir.plain: [
        (4096, 4096, 4096),
        (4096, 768, 3072),
        (512, 2048, 2048),
        (16384, 2048, 128),
        (16, 4096, 14336),
        (64, 8192, 2048),
        (1, 1024, 1024),
    ],
    ir.n_major: [(3000, 5000, 1000), (1024, 1024, 4096), (48, 2048, 6144)],
    ir.gated: [(2048, 4096, 2048), (16, 8192, 2048), (40, 3072, 1024)],
    ir.bias_gelu: [(8192, 3072, 768), (8, 3072, 768)],
    ir.residual: [(4096, 2048, 4096), (8192, 2048, 256), (2000, 1001, 512), (4, 2048, 8192)],
    ir.norm_and_rotation: [(4096, 2048, 1024), (8, 4096, 2048)],
    ir.row_softmax: [(8192, 768, 768)],
    ir.centred_rows: [(4096, 1024, 512)],
    ir.transposed_output: [(4096, 2048, 640)],
}


def time_tilings(command: str, program: str) -> dict[str, float]:
    """Microseconds for each tiling that runs the program as one kernel."""
    with tempfile.TemporaryDirectory() as cache:
        (region,) = explain_regions(command, program, target="cuda", tune="full", cache=cache)
    return {
        choice["name"].removeprefix("fused:"): choice["microseconds"]
        for choice in region["choices"]
        if choice["name"].startswith("fused:") and choice.get("microseconds")
    }


def measure(command: str, path: Path) -> None:
    with path.open("w") as lines:
        for make, shapes in SHAPES.items():
            for shape in shapes:
                program = make(*shape)
                timings = time_tilings(command, program)
                print(json.dumps({"program": program, "timings": timings}), file=lines, flush=True)
                print(make.__name__, shape, len(timings), "tilings", flush=True)


class Model:
    """One cost model, evaluated by a running rabbet_cost_model, with the timings of its tilings."""

    def __init__(self, process: "subprocess.Popen[str]", path: Path) -> None:
        self._process = process
        records = [json.loads(line) for line in path.read_text().splitlines()]
        listing = json.loads(self._ask([record["program"] for record in records]))
        self.names = list(listing["constants"])
        self.present = np.array(list(listing["constants"].values()))
        tilings = listing["tilings"]
        times = np.array([records[t["program"]]["timings"].get(t["name"], 0.0) for t in tilings])
        self._timed = times > 0
        self.times = times[self._timed]
        self.programs = np.array([tiling["program"] for tiling in tilings])[self._timed]

    def _ask(self, question: object) -> str:
        assert self._process.stdin and self._process.stdout
        print(json.dumps(question), file=self._process.stdin, flush=True)
        return self._process.stdout.readline() or sys.exit("rabbet_cost_model gave no answer")

    def estimates(self, constants: Floats) -> Floats:
        estimates: Floats = np.array(json.loads(self._ask(constants.tolist())))[self._timed]
        return estimates

    def fit(self, used: Mask) -> Floats:
        """Gauss-Newton on the logarithms of the constants, for the least relative error."""

        def residuals(logs: Floats) -> Floats:
            errors = np.log(self.estimates(self.present * np.exp(logs)) / self.times)
            return np.concatenate([errors[used], ANCHOR * logs])

        logs = np.zeros_like(self.present)
        for _ in range(ITERATIONS):
            here = residuals(logs)
            slopes = [(residuals(logs + nudge) - here) / 1e-4 for nudge in 1e-4 * np.eye(len(logs))]
            step = np.linalg.lstsq(np.stack(slopes, axis=1), -here, rcond=None)[0]
            trials = [logs + share * step for share in (1, 0.5, 0.1, 0)]
            logs = min(trials, key=lambda trial: float(np.square(residuals(trial)).sum()))
        fitted: Floats = self.present * np.exp(logs)
        return fitted

    def held_out_estimates(self) -> Floats:
        """Each program's estimates, from a fit to the programs of the other folds."""
        folds = np.unique(self.programs, return_inverse=True)[1] % FOLDS
        estimates = np.zeros_like(self.times)
        for fold in range(FOLDS):
            held_out = folds == fold
            estimates[held_out] = self.estimates(self.fit(~held_out))[held_out]
        return estimates

    def judge(self, estimates: Floats) -> str:
        """The error, and the time lost by running only the tilings with the best estimates."""
        text = f"rms error {np.sqrt(np.mean(np.log(estimates / self.times) ** 2)):.1%}"
        for tried in (1, TRIED):
            losses = []
            for program in np.unique(self.programs):
                times = self.times[self.programs == program]
                ranked = times[np.argsort(estimates[self.programs == program])]
                losses.append(ranked[:tried].min() / times.min() - 1)
            text += f"; best of {tried} loses {np.mean(losses):.1%}, at worst {max(losses):.1%}"
        return text


def report(name: str, model: Model) -> None:
    if not model.times.size:
        sys.exit(f"there are no timings for the model {name}")
    fitted = model.fit(np.ones_like(model.times, dtype=bool))
    print(f"{name}: {model.times.size} timings of {np.unique(model.programs).size} programs")
    print("  present:         ", model.judge(model.estimates(model.present)))
    print("  fitted:          ", model.judge(model.estimates(fitted)))
    print("  fitted, held out:", model.judge(model.held_out_estimates()))
    for constant, old, new in zip(model.names, model.present, fitted, strict=True):
        print(f"  double {constant} = {new:.3g};  // at present {old:g}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("action", choices=["measure", "fit"])
    parser.add_argument("command", help="rabbet for `measure`, rabbet_cost_model for `fit`")
    parser.add_argument("timings", type=Path, help="a file of one JSON line for each program")
    options = parser.parse_args()
    if options.action == "measure":
        measure(options.command, options.timings)
        return
    for name in MODELS:
        with subprocess.Popen(
            [options.command, name], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        ) as process:
            report(name, Model(process, options.timings))


if __name__ == "__main__":
    main()
