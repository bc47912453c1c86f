"""Turns the lines that `race.py --json` writes into a Markdown table and a chart.

python bench/chart.py RESULTS.jsonl CHART.svg
"""

import argparse
import dataclasses
import json
import pathlib
import statistics
from typing import Any

import matplotlib.pyplot as plt

WON, LOST = "#2a7f62", "#b5482f"


@dataclasses.dataclass(frozen=True)
class Row:
    name: str
    racers: dict[str, Any]

    @property
    def speed_up(self) -> float:
        best_peer = min(cell["us"] for racer, cell in self.racers.items() if racer != "rabbet")
        return float(best_peer / self.racers["rabbet"]["us"])


def read_rows(results: pathlib.Path) -> list[Row]:
    rows = []
    for line in results.read_text(encoding="utf-8").splitlines():
        fields = json.loads(line)
        racers = {name: cell for name, cell in fields.items() if isinstance(cell, dict)}
        if "rabbet" not in racers or len(racers) < 2:
            raise SystemExit(f"{results}: {fields['name']} was not raced by rabbet and a peer")
        rows.append(Row(fields["name"], racers))
    return rows


def table(rows: list[Row]) -> str:
    racers = list(rows[0].racers)
    lines = [
        ["workload", *(f"{racer}, µs" for racer in racers), "over best peer", "error / eager's"]
    ]
    lines.append(["---", *["---:"] * (len(racers) + 2)])
    for row in rows:
        eager_error = row.racers.get("eager", {}).get("error")
        error = f"{row.racers['rabbet']['error'] / eager_error:.2f}" if eager_error else ""
        times = [f"{row.racers[racer]['us']:.1f}" for racer in racers]
        lines.append([row.name, *times, f"{row.speed_up:.2f}", error])
    mean = statistics.geometric_mean(row.speed_up for row in rows)
    lines.append(["**geometric mean**", *[""] * len(racers), f"**{mean:.2f}**", ""])
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def draw(rows: list[Row], chart: pathlib.Path) -> None:
    plt.rcParams["svg.fonttype"] = "none"
    figure, axes = plt.subplots(figsize=(7, 1 + 0.25 * len(rows)), layout="constrained")
    speed_ups = [row.speed_up for row in rows]
    colours = [WON if speed_up >= 1 else LOST for speed_up in speed_ups]
    bars = axes.barh([row.name for row in rows], speed_ups, color=colours)
    axes.bar_label(bars, fmt="%.2f", padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.invert_yaxis()
    axes.margins(x=0.08, y=0.01)
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel("Rabbet's speed over the fastest other racer")
    figure.savefig(chart, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("results", type=pathlib.Path)
    parser.add_argument("chart", type=pathlib.Path)
    arguments = parser.parse_args()
    rows = read_rows(arguments.results)
    print(table(rows))
    draw(rows, arguments.chart)


if __name__ == "__main__":
    main()
