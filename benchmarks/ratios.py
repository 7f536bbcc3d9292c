"""gputree's times against the fastest peer's, beside their targets."""

import statistics
import time
from pathlib import Path
from typing import NamedTuple

from benchmarks.process import TrialProcess

TASKS = "fit", "predict 1 row", "predict many rows"
MIN_TURNS = 3


class Ratio(NamedTuple):
    workload: str
    task: str
    seconds: float
    peer: str
    peer_seconds: float
    target: float

    @property
    def value(self) -> float:
        return self.peer_seconds / self.seconds


def fastest_peers(peers: dict[str, TrialProcess]) -> list[str]:
    """For each task."""
    times = {
        name: [peer.result["seconds"], *peer.result["prediction_seconds"]] for name, peer in peers.items()
    }
    return [min(times, key=lambda name: times[name][task]) for task in range(len(TASKS))] if peers else []


def race(
    workload: str, target: float, ours: TrialProcess, peers: dict[str, TrialProcess], seconds: float
) -> list[Ratio]:
    """gputree and each task's fastest peer take turns, so that a busy neighbour slows both alike."""
    ratios = []
    for task, peer in enumerate(fastest_peers(peers)):
        turns: list[tuple[float, float]] = []
        deadline = time.monotonic() + seconds
        while len(turns) < MIN_TURNS or time.monotonic() < deadline:
            turns.append((ours.take_turn(task), peers[peer].take_turn(task)))
        own, other = map(statistics.median, zip(*turns, strict=True))
        ratios.append(Ratio(workload, TASKS[task], own, peer, other, 1 if task else target))
    return ratios


def ratio_table(ratios: list[Ratio]) -> str:
    lines = [
        "| Workload | Task | gputree | Fastest peer | Ratio | Target | |",
        "|---|---|--:|---|--:|--:|---|",
    ]
    for own in sorted(ratios, key=lambda own: TASKS.index(own.task)):
        lines.append(
            f"| {own.workload} | {own.task} | {_in_words(own.seconds)} "
            f"| {own.peer}, {_in_words(own.peer_seconds)} "
            f"| {own.value:.2f}x | {own.target:g}x | {'met' if own.value >= own.target else '**missed**'} |"
        )
    return "\n".join(lines)


def draw_ratios(ratios: list[Ratio], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure((10, 2.8), layout="constrained")
    for task, axes in zip(TASKS, figure.subplots(1, len(TASKS), sharey=True), strict=True):
        shown = [own for own in ratios if own.task == task][::-1]
        names, colours = (
            [own.workload for own in shown],
            ["#2b7bba" if own.value >= own.target else "#d9731a" for own in shown],
        )
        axes.barh(names, [own.value for own in shown], color=colours)
        axes.scatter([own.target for own in shown], names, marker="|", s=300, color="black")
        for row, own in enumerate(shown):
            axes.annotate(
                f"{own.value:.2f}x",
                (max(own.value, own.target), row),
                (4, 0),
                textcoords="offset points",
                va="center",
            )
        axes.set(title=task, xlim=(0, 1.25 * max(max(own.value, own.target) for own in shown)))
        axes.spines[["top", "right"]].set_visible(False)
    figure.supxlabel(
        "Times as fast as the fastest peer. A black line is the target; orange misses it.", size="medium"
    )
    figure.savefig(path, dpi=100)


def _in_words(seconds: float) -> str:
    unit, scale = ("s", 1.0) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("µs", 1e6)
    return f"{seconds * scale:.3g} {unit}"
