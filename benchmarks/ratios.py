"""gputree's times against the fastest peer's, beside their targets."""

from pathlib import Path
from typing import Any, NamedTuple

TASKS = "fit", "predict 1 row", "predict many rows"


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


def ratios_of(workload: str, target: float, ours: dict[str, Any], peers: dict[str, Any]) -> list[Ratio]:
    def seconds(result: dict[str, Any], task: int) -> float:
        return [result["seconds"], *result["prediction_seconds"]][task]

    ratios = []
    for task, name in enumerate(TASKS):
        peer_seconds, peer = min((seconds(result, task), peer) for peer, result in peers.items())
        ratios.append(Ratio(workload, name, seconds(ours, task), peer, peer_seconds, 1 if task else target))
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
