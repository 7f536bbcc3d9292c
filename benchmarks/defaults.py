"""Four libraries' default boosters, by held-out loss and time: `python -m benchmarks.defaults`."""

import argparse
import json
import multiprocessing
import resource
import statistics
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.public_tables import GROUPS, Split, split_of
from gputree.data.generated import two_classes

N_THREADS = 2
MEMORY_CAP_BYTES = 12 << 30
LARGE, LARGE_SHAPE, LARGE_TEST_ROWS = "large", (2_000_000, 28), 200_000
WARM_UP_ROWS = 2000
# A longer fit evens its own noise out.
MAX_FITS, ENOUGH_SECONDS = 3, 2.0
REFERENCE = "CatBoost"


class Library(NamedTuple):
    module: str
    prefix: str  # of its estimators' names
    settings: dict[str, Any]  # none of them changes the model


LIBRARIES = {
    "gputree": Library("gputree", "GradientBoosting", {"n_jobs": N_THREADS, "backend": "cpu"}),
    REFERENCE: Library(
        "catboost", "CatBoost", {"thread_count": N_THREADS, "verbose": 0, "allow_writing_files": False}
    ),
    "LightGBM": Library("lightgbm", "LGBM", {"n_jobs": N_THREADS, "verbose": -1}),
    "XGBoost": Library("xgboost", "XGB", {"n_jobs": N_THREADS, "enable_categorical": True}),
}

Results = dict[str, dict[str, list[float]]]  # by library and table: the loss and the seconds


def measure(library: str, table: str) -> list[float]:
    split = _large_split() if table == LARGE else split_of(table)
    module, prefix, settings = LIBRARIES[library]
    make = getattr(import_module(module), prefix + ("Classifier" if split.has_classes else "Regressor"))
    if library == REFERENCE and hasattr(split.X, "columns"):
        settings = settings | {"cat_features": list(split.X.select_dtypes("category"))}
    few_rows = split.X[:WARM_UP_ROWS]
    make(n_estimators=2, **settings).fit(few_rows, np.arange(len(few_rows)) % 2)
    model, times = make(**settings), list[float]()
    while len(times) < MAX_FITS and sum(times) < ENOUGH_SECONDS:
        start = time.perf_counter()
        model.fit(split.X, split.y)
        times.append(time.perf_counter() - start)
    return [split.loss_of(model), statistics.median(times)]


def _large_split() -> Split:
    X, y = two_classes(LARGE_SHAPE[0] + LARGE_TEST_ROWS, LARGE_SHAPE[1])
    learned, held = slice(LARGE_SHAPE[0]), slice(LARGE_SHAPE[0], None)
    return Split(True, X[learned], y[learned], X[held], y[held])


def _prepare_process() -> None:
    warnings.simplefilter("ignore")  # of levels that only the held-out rows have
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP_BYTES, MEMORY_CAP_BYTES))


def ratios(results: Results, library: str, tables: list[str]) -> tuple[list[float], list[float]]:
    """Its losses and its times over the reference's."""
    pairs = [(results[library][table], results[REFERENCE][table]) for table in tables]
    return [own[0] / theirs[0] for own, theirs in pairs], [own[1] / theirs[1] for own, theirs in pairs]


def summary(results: Results, tables: list[str]) -> str:
    lines = ["| | Loss | Tables won | Worst | Time |", "|---|--:|--:|--:|--:|"]
    for library in _complete(results, tables):
        if library != REFERENCE:
            losses, times = ratios(results, library, tables)
            mean_loss, mean_time = map(statistics.geometric_mean, (losses, times))
            won = f"{sum(loss < 1 for loss in losses)} of {len(tables)}"
            lines.append(f"| {library} | {mean_loss:.3f} | {won} | {max(losses):.3f} | {mean_time:.3f} |")
    return "\n".join(lines)


def draw(results: Results, tables: list[str], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure((7, 3.8), layout="constrained")
    axes = figure.subplots()
    for library in _complete(results, tables):
        loss, seconds = map(statistics.geometric_mean, ratios(results, library, tables))
        colour = "#2b7bba" if library == "gputree" else "#666666"
        axes.plot(seconds, loss, "o", color=colour, markersize=10)
        axes.annotate(library, (seconds, loss), (9, -4), textcoords="offset points", color=colour)
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.margins(0.15)
    axes.set(xlabel="Time to fit, over CatBoost's", ylabel="Held-out loss, over CatBoost's")
    axes.set_title(f"Default settings on {len(tables)} public tables: lower and further left is better")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=100)


def _complete(results: Results, tables: list[str]) -> list[str]:
    """The libraries that can be compared on all of the tables."""
    found = [library for library in LIBRARIES if results.get(library, {}).keys() >= set(tables)]
    return found if REFERENCE in found else []


def main() -> None:
    groups = {name: list(tables) for name, tables in GROUPS.items()} | {LARGE: [LARGE]}
    installed = [name for name, library in LIBRARIES.items() if find_spec(library.module)]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--groups", nargs="+", choices=groups, default=["main"])
    parser.add_argument("--libraries", nargs="*", choices=installed, default=installed)
    parser.add_argument("--results", type=Path, help="a JSON file that keeps the figures between runs")
    parser.add_argument("--chart", type=Path, help="draw the first group")
    options = parser.parse_args()
    results: Results = {}
    if options.results and options.results.exists():
        results = json.loads(options.results.read_text())
    for library in options.libraries:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _prepare_process) as process:
            for table in (table for group in options.groups for table in groups[group]):
                loss, seconds = process.submit(measure, library, table).result()
                results.setdefault(library, {})[table] = [loss, seconds]
                print(f"{library:9} {table:28} loss {loss:<10.6g} {seconds:.3g} s", flush=True)
                if options.results:
                    options.results.write_text(json.dumps(results))
    for group in options.groups:
        print(f"\n### {group}\n\n{summary(results, groups[group])}")
    if options.chart:
        draw(results, groups[options.groups[0]], options.chart)


if __name__ == "__main__":
    main()
