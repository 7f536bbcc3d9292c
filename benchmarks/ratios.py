"""gputree against each task's fastest peer, and all contenders' figures as tables."""

import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks.process import TrialProcess

TASKS = "Fit", "Predict one row", "Predict many rows"
MIN_TURNS = 3
OURS = "gputree"

Result = dict[str, Any]  # a trial's, with `times` for the TASKS, or else a `failure`
Results = dict[str, dict[str, Result]]  # by workload and contender


def fastest_peers(results: dict[str, Result]) -> list[str]:
    """For each task."""
    times = {name: own["times"] for name, own in results.items() if name != OURS and "times" in own}
    return [min(times, key=lambda name: times[name][task]) for task in range(len(TASKS))] if times else []


def race(processes: dict[str, TrialProcess], results: dict[str, Result], seconds: float) -> None:
    """gputree and each task's fastest peer take turns, so that a busy neighbour slows both alike.

    The medians of their turns replace their times.
    """
    for task, peer in enumerate(fastest_peers(results)):
        turns: list[tuple[float, float]] = []
        deadline = time.monotonic() + seconds
        while len(turns) < MIN_TURNS or time.monotonic() < deadline:
            turns.append((processes[OURS].take_turn(task), processes[peer].take_turn(task)))
        for name, own in zip((OURS, peer), zip(*turns, strict=True), strict=True):
            results[name]["times"][task] = statistics.median(own)


def speed_ratio(results: dict[str, Result], task: int) -> float | None:
    peers = fastest_peers(results)
    if not peers or "times" not in results.get(OURS, {}):
        return None
    return results[peers[task]]["times"][task] / results[OURS]["times"][task]


def tables(results: Results) -> str:
    """In Markdown, one for each figure."""
    sections = {
        name: _table(results, lambda own, task=task: _in_words(own["times"][task]), task)
        for task, name in enumerate(TASKS)
    }
    sections["Held-out score"] = _table(results, lambda own: f"{own['score']:.4f}")
    sections["Peak memory, MB"] = _table(results, lambda own: f"{own['peak_bytes'] / 1e6:,.0f}")
    return "\n\n".join(f"### {name}\n\n{table}" for name, table in sections.items())


def draw_ratios(results: Results, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure((10, 2.8), layout="constrained")
    for task, axes in enumerate(figure.subplots(1, len(TASKS), sharey=True)):
        ratios = {name: ratio for name, own in reversed(results.items()) if (ratio := speed_ratio(own, task))}
        axes.bar_label(
            axes.barh(list(ratios), list(ratios.values()), color="#2b7bba"), fmt="%.1fx", padding=3
        )
        axes.axvline(1, color="black", linewidth=1)
        axes.set(title=TASKS[task], xlim=(0, 1.25 * max(ratios.values(), default=1)))
        axes.spines[["top", "right"]].set_visible(False)
    figure.supxlabel("Times as fast as the fastest peer, which is the black line", size="medium")
    figure.savefig(path, dpi=100)


def _table(results: Results, cell: Callable[[Result], str], task: int | None = None) -> str:
    """With a task, the last column is gputree's speed over the fastest peer's."""
    contenders = list(dict.fromkeys(name for own in results.values() for name in own))
    rows = [["Workload", *contenders]]
    for workload, own in results.items():
        rows.append([workload, *(cell(own[name]) if "times" in own[name] else "" for name in contenders)])
    if task is not None:
        ratios = (speed_ratio(own, task) for own in results.values())
        for row, last in zip(rows, ["Ratio", *(f"{own:.1f}x" if own else "" for own in ratios)], strict=True):
            row.append(last)
    rows.insert(1, ["---", *["--:"] * (len(rows[0]) - 1)])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _in_words(seconds: float) -> str:
    for unit, scale in (("s", 1.0), ("ms", 1e3)):
        if seconds * scale >= 0.9995:
            return f"{seconds * scale:.3g} {unit}"
    return f"{seconds * 1e6:.3g} µs"
