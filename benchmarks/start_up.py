"""The waits of a fresh install, whose compile cache is empty: `python -m benchmarks.start_up`."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.process import ROOT
from benchmarks.tables import real_table

MODELS = {"tree": "DecisionTree", "forest": "RandomForest", "booster": "GradientBoosting"}
IMPORTS = "import pandas, sklearn"
TITANIC = """
import gputree, pandas
X = pandas.read_csv({path!r})
y = X.pop("Survived")
gputree.{model}Classifier().fit(X, y).score(X, y)
"""
# Prints how much longer the first pass takes than the second.
EVERY_KIND = """
import gputree, itertools, numpy, pandas, time
import gputree.estimators.saving  # and so all the estimators
rng = numpy.random.default_rng(0)
numbers, y, weights = rng.random((500, 3)), rng.integers(0, 2, 500), rng.random(500)
with_categories = pandas.DataFrame({{"size": numbers[:, 0], "town": rng.choice(list("abcde"), 500)}})

def seconds_for_all():
    start = time.perf_counter()
    for model, task, X, own_weights in itertools.product(
        {models}, ["Classifier", "Regressor"], [numbers, with_categories], [None, weights]
    ):
        getattr(gputree, model + task)(backend="cpu", max_depth=3).fit(X, y, own_weights).predict(X)
    return time.perf_counter() - start

print(seconds_for_all() - seconds_for_all())
"""


def run_python(code: str, cache: str) -> tuple[float, str]:
    """The seconds from start to exit, and the output."""
    environment, start = os.environ | {"NUMBA_CACHE_DIR": cache}, time.perf_counter()
    run = subprocess.run(
        [sys.executable, "-c", code], cwd=ROOT, env=environment, capture_output=True, text=True
    )
    if run.returncode:
        raise RuntimeError(run.stderr)
    return time.perf_counter() - start, run.stdout


def print_titanic(repeats: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        real_table("titanic").to_pandas().to_csv(path := Path(folder, "titanic.csv"), index=False)
        for name, model in MODELS.items():
            waits = []
            for repeat in range(repeats):
                cache = f"{folder}/{name}-{repeat}"
                ours, imports = (
                    run_python(code, cache)[0]
                    for code in (TITANIC.format(path=str(path), model=model), IMPORTS)
                )
                waits.append(ours - imports)
            what = f"Train and score a {name} on Titanic, beyond importing pandas and scikit-learn"
            print(f"| {what} | {statistics.median(waits):.1f} s |", flush=True)


def print_compilation(repeats: int) -> None:
    code, waits = EVERY_KIND.format(models=list(MODELS.values())), []
    for _ in range(repeats):
        with tempfile.TemporaryDirectory() as cache:
            waits.append([float(run_python(code, cache)[1]) for _ in ("compiling", "loading")])
    compiling, loading = map(statistics.median, zip(*waits, strict=True))
    what = "trees, forests and boosters, with classes and regression, weights and categories"
    print(f"| Compile {what} | {compiling:.1f} s |")
    print(f"| Load all that in a later process | {loading:.1f} s |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    repeats = parser.parse_args().repeats
    print("| What | Measured |\n|---|---|")
    try:
        print_titanic(repeats)
    except FileNotFoundError as error:
        print(f"| Titanic | skipped: {error} |")
    print_compilation(repeats)


if __name__ == "__main__":
    main()
