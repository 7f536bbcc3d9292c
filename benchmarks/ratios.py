"""gputree against each task's fastest peer, and all contenders' figures as tables."""

import math
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks.contenders import CONTENDERS
from benchmarks.process import TrialProcess
from benchmarks.workloads import FIT, TASKS, WORKLOADS

# Each gets so many turns, unless they have taken this long together. A long fit evens its own noise out.
MIN_TURNS, ENOUGH_SECONDS = 3, 20.0
OURS = "gputree"

Result = dict[str, Any]  # a trial's, or else a `failure`
Results = dict[str, dict[str, Result]]  # by workload and contender


def fastest_peers(results: dict[str, Result]) -> dict[str, str]:
    """By task."""
    times = {name: own["seconds"] for name, own in results.items() if name != OURS and "seconds" in own}
    tasks = next(iter(times.values()), ())
    return {task: min(times, key=lambda name: times[name][task]) for task in tasks}


def race(processes: dict[str, TrialProcess], results: dict[str, Result], seconds: float) -> None:
    """gputree and each task's fastest peer take turns, so that a busy neighbour slows both alike.

    Their times so far count as the first turn, and the medians replace them.
    """
    for task, peer in fastest_peers(results).items():
        turns = [(results[OURS]["seconds"][task], results[peer]["seconds"][task])]
        start = time.monotonic() - sum(turns[0])
        while time.monotonic() - start < (
            max(seconds, ENOUGH_SECONDS) if len(turns) < MIN_TURNS else seconds
        ):
            turns.append((processes[OURS].take_turn(task), processes[peer].take_turn(task)))
        for name, own in zip((OURS, peer), zip(*turns, strict=True), strict=True):
            results[name]["seconds"][task] = statistics.median(own)


def speed_ratio(results: dict[str, Result], task: str) -> float | None:
    peer = fastest_peers(results).get(task)
    if not peer or "seconds" not in results.get(OURS, {}):
        return None
    return results[peer]["seconds"][task] / results[OURS]["seconds"][task]


def missed_targets(results: Results) -> list[str]:
    missed = []
    for name, own in results.items():
        workload, peak_bytes = WORKLOADS[name], own.get(OURS, {}).get("peak_bytes", math.inf)
        is_slow = workload.target and (speed_ratio(own, workload.tasks[0]) or 0) < workload.target
        if is_slow or (workload.target_bytes and peak_bytes > workload.target_bytes):
            missed.append(name)
    return missed


def in_one_line(result: Result) -> str:
    if "failure" in result:
        return result["failure"]
    times = ", ".join(map(_in_words, result["seconds"].values()))
    return f"{times}; scores {result['score']:.4f}; {result['peak_bytes'] / 1e6:,.0f} MB"


def tables(results: Results) -> str:
    """In Markdown, one for each figure."""
    sections = {}
    for task in TASKS:
        if timed := {name: own for name, own in results.items() if task in WORKLOADS[name].tasks}:
            ratios = {name: _times(speed_ratio(own, task)) for name, own in timed.items()}
            targets = {name: _times(own.target) for name, own in WORKLOADS.items() if own.tasks[0] == task}
            sections[task] = _table(
                timed, lambda own, task=task: _in_words(own["seconds"][task]), Ratio=ratios, Target=targets
            )
    sections["Held-out score"] = _table(results, lambda own: f"{own['score']:.4f}")
    limits = {name: f"{own.target_bytes / 1e6:.0f}" for name, own in WORKLOADS.items() if own.target_bytes}
    sections["Peak memory, MB"] = _table(
        results, lambda own: f"{own['peak_bytes'] / 1e6:,.0f}", Target=limits
    )
    return "\n\n".join(f"### {name}\n\n{table}" for name, table in sections.items())


def draw_ratios(results: Results, path: Path) -> None:
    from matplotlib.figure import Figure

    ratios = {name: ratio for name, own in reversed(results.items()) if (ratio := speed_ratio(own, FIT))}
    figure = Figure((8, 0.8 + 0.22 * len(ratios)), layout="constrained")
    axes = figure.subplots()
    axes.bar_label(axes.barh(list(ratios), list(ratios.values()), color="#2b7bba"), fmt="%.1fx", padding=3)
    axes.axvline(1, color="black", linewidth=1)
    axes.set(xlabel="Times as fast to fit as the fastest peer, which is the black line", ymargin=0.01)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=100)


def _table(results: Results, cell: Callable[[Result], str], **more: dict[str, str]) -> str:
    """`more` are further columns, by workload. Empty columns are left out."""
    columns = {
        contender: {
            name: cell(own[contender]) for name, own in results.items() if "seconds" in own.get(contender, ())
        }
        for contender in CONTENDERS
    }
    columns = {head: own for head, own in (columns | more).items() if any(map(own.get, results))}
    rows = [["Workload", *columns], ["---", *["--:"] * len(columns)]]
    rows += [[name, *(own.get(name, "") for own in columns.values())] for name in results]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _times(ratio: float | None) -> str:
    return f"{ratio:.2f}x" if ratio else ""


def _in_words(seconds: float) -> str:
    for unit, scale in (("s", 1.0), ("ms", 1e3)):
        if seconds * scale >= 0.9995:
            return f"{seconds * scale:.3g} {unit}"
    return f"{seconds * 1e6:.3g} µs"
