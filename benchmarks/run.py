"""Time gputree beside the installed peers on this machine's CPU: `python -m benchmarks.run`."""

import argparse
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.contenders import CONTENDERS
from benchmarks.ratios import Ratio, draw_ratios, ratio_table, ratios_of
from benchmarks.report import TABLE_HEAD, stage_line, table_row
from benchmarks.trial import Trial, run_trial
from benchmarks.workloads import WORKLOADS, write_workload
from gputree.core.threads import thread_count

PREDICTED_ROWS = 1_000_000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    parser.add_argument("--threads", type=int, default=thread_count(None))
    parser.add_argument("--scale", type=float, default=1.0, help="a factor on the number of rows")
    parser.add_argument("--memory-cap-gb", type=float, default=12.0, help="for each contender")
    parser.add_argument("--max-seconds", type=float, default=300.0, help="for each contender")
    parser.add_argument("--chart", type=Path, help="a picture of the ratios and their targets")
    options, ratios = parser.parse_args(), []
    for name in options.workloads:
        with tempfile.TemporaryDirectory() as folder:
            ratios += _run_workload(name, Path(folder), options)
    if ratios:
        print(f"\n## Against the fastest peer\n\n{ratio_table(ratios)}")
    if ratios and options.chart:
        draw_ratios(ratios, options.chart)


def _run_workload(name: str, folder: Path, options: argparse.Namespace) -> list[Ratio]:
    try:
        input_bytes = write_workload(name, options.scale, folder)
    except FileNotFoundError as error:
        print(f"\n## {name}\n\nSkipped: {error}.")
        return []
    print(f"\n## {name}: {input_bytes / 1e6:,.0f} MB of input, {options.threads} threads\n\n{TABLE_HEAD}")
    finished: dict[str, Any] = {}
    for contender in options.contenders:
        result: dict[str, Any] = {"failure": "not installed"}
        if CONTENDERS[contender].is_installed:
            trial = Trial(
                contender,
                name,
                str(folder),
                options.threads,
                predicted_rows=int(PREDICTED_ROWS * min(options.scale, 1)),
            )
            result = run_trial(trial, options.memory_cap_gb * 1e9, options.max_seconds)
        print(table_row(contender, result), flush=True)
        if "failure" not in result:
            finished[contender] = result
    if not (ours := finished.pop("gputree", None)):
        return []
    print("\n" + stage_line("gputree", ours))
    return ratios_of(name, WORKLOADS[name].target_ratio, ours, finished) if finished else []


if __name__ == "__main__":
    main()
