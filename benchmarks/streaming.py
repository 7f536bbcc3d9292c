"""Train on Parquet files larger than the memory that the fit may use: `python -m benchmarks.streaming`."""

import argparse
import multiprocessing
import resource
import tempfile
import time
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet

import gputree
from gputree.data.generated import two_classes

FILE_ROWS = 1_000_000


def write_part(path: Path, n_rows: int, seed: int) -> None:
    X, y = two_classes(n_rows, seed=seed)
    table = pa.table({f"x{index}": column for index, column in enumerate(X.T)} | {"y": y})
    pyarrow.parquet.write_table(table, path, use_dictionary=False, row_group_size=FILE_ROWS // 4)


def fit(folder: Path) -> tuple[float, int]:
    """Seconds, and the process's peak memory."""
    gputree.DecisionTreeClassifier(backend="cpu").fit(*two_classes(20_000))
    start = time.perf_counter()
    gputree.DecisionTreeClassifier(max_depth=12, backend="cpu").fit(gputree.scan(folder, target="y"))
    return time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[5_000_000, 50_000_000])
    print("| Rows | Seconds | Nanoseconds per row | Peak GB |\n|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as name:
        n_written = 0
        for n_rows in sorted(parser.parse_args().rows):
            for first in range(n_written, n_rows, FILE_ROWS):
                write_part(Path(name) / f"{first:012}.parquet", min(FILE_ROWS, n_rows - first), seed=first)
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                (seconds, peak_bytes), n_written = pool.apply(fit, [Path(name)]), n_rows
            print(
                f"| {n_rows:,} | {seconds:.1f} | {1e9 * seconds / n_rows:.0f} | {peak_bytes / 1e9:.2f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
