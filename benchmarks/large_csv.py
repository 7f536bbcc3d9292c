"""`gputree train` on a large CSV file, beside DuckDB's read of it: `python -m benchmarks.large_csv`.

Each is a whole process, and they take turns after one run each that is not counted.
"""

import argparse
import json
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

READ_WITH_DUCKDB = "import duckdb, sys; duckdb.execute('create table t as from read_csv(?)', sys.argv[1:])"


def write_file(path: Path, table: str, n_rows: int) -> None:
    """In another process, since a child's peak memory begins at that of its parent."""
    import numpy as np
    import pyarrow as pa
    import pyarrow.csv

    from gputree.data.generated import two_classes

    X, y = two_classes(n_rows)
    columns = {f"x{index}": own for index, own in enumerate(X.T)} | {"y": y}
    rng = np.random.default_rng(0)
    if table == "orders":
        columns["x26"] = pa.array(rng.bytes(16).hex() for _ in range(n_rows))
        columns["x27"] = pa.array(f"customer {own}" for own in rng.integers(0, 200_000, n_rows).tolist())
    if table == "mixed":
        for index in range(9):
            names = pa.array([f"name {number}" for number in range(5 * 2**index)])
            columns[f"x{10 + index}"] = names.take(rng.integers(0, len(names), n_rows))
            columns[f"x{19 + index}"] = rng.integers(0, 10 ** (index + 1), n_rows)
        columns["x27"] = np.datetime64("2020-01-01") + rng.integers(0, 1500, n_rows)
        columns["y"] = pa.array(["no", "yes"]).take(y.astype(int))
    pyarrow.csv.write_csv(pa.table(columns), path)
    os.sync()


def run(*arguments: str) -> tuple[float, float, str]:
    """Python's seconds and peak GB with these arguments, and what it printed."""
    start, command = time.perf_counter(), [sys.executable, *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        printed = process.stdout.read() if process.stdout else ""
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{command} failed.")
    return time.perf_counter() - start, (usage.ru_maxrss << 10) / 1e9, printed


def take_turns(path: Path) -> dict[str, tuple[float, float]]:
    flags = ["--target", "y", "--max-depth", "8", "--backend", "cpu", "--json"]
    seconds, gigabytes, printed = run("-m", "gputree", "train", str(path), *flags)
    return {
        "gputree train": (seconds, gigabytes),
        "The same, less its fit": (seconds - json.loads(printed)["seconds"], gigabytes),
        "DuckDB's read": run("-c", READ_WITH_DUCKDB, str(path))[:2],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--table", choices=["numbers", "mixed", "orders"], default="numbers")
    parser.add_argument("--rows", type=int, default=3_500_000)
    parser.add_argument("--repeats", type=int, default=9)
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "table.csv"
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            pool.apply(write_file, [path, flags.table, flags.rows])
        print(f"{path.stat().st_size / 1e9:.2f} GB\n")
        turns = [take_turns(path) for _ in range(1 + flags.repeats)][1:]
    print("| Job | Median, s | Least | Most | Peak GB |\n|---|--:|--:|--:|--:|")
    for job in turns[0]:
        seconds, gigabytes = zip(*(turn[job] for turn in turns), strict=True)
        figures = statistics.median(seconds), min(seconds), max(seconds), max(gigabytes)
        print(f"| {job} | {' | '.join(f'{figure:.2f}' for figure in figures)} |")


if __name__ == "__main__":
    main()
