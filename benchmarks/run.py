"""Time gputree beside the installed peers on this machine's CPU: `python -m benchmarks.run`."""

import argparse
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

from benchmarks.contenders import CONTENDERS
from benchmarks.process import TrialProcess
from benchmarks.ratios import Ratio, draw_ratios, fastest_peers, race, ratio_table
from benchmarks.report import TABLE_HEAD, stage_line, table_row
from benchmarks.trial import Trial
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
    parser.add_argument(
        "--race-seconds", type=float, default=15.0, help="for each task's turns, of at least 3"
    )
    parser.add_argument("--chart", type=Path, help="a picture of the ratios and their targets")
    options, ratios = parser.parse_args(), []
    for name in options.workloads:
        with tempfile.TemporaryDirectory() as folder, ExitStack() as processes:
            ratios += _run_workload(name, Path(folder), options, processes)
    if ratios:
        print(f"\n## Against the fastest peer\n\n{ratio_table(ratios)}")
    if ratios and options.chart:
        draw_ratios(ratios, options.chart)


def _run_workload(name: str, folder: Path, options: argparse.Namespace, processes: ExitStack) -> list[Ratio]:
    try:
        input_bytes = write_workload(name, options.scale, folder)
    except FileNotFoundError as error:
        print(f"\n## {name}\n\nSkipped: {error}.")
        return []
    print(f"\n## {name}: {input_bytes / 1e6:,.0f} MB of input, {options.threads} threads\n\n{TABLE_HEAD}")
    ours, peers, predicted_rows = None, dict[str, TrialProcess](), int(PREDICTED_ROWS * min(options.scale, 1))
    for contender in options.contenders:
        if not CONTENDERS[contender].is_installed:
            print(table_row(contender, {"failure": "not installed"}))
            continue
        trial = Trial(contender, name, str(folder), options.threads, predicted_rows=predicted_rows)
        process = TrialProcess(trial, options.memory_cap_gb * 1e9, options.max_seconds)
        processes.enter_context(closing(process))
        print(table_row(contender, process.result), flush=True)
        if "failure" in process.result:
            process.close()
        elif contender == "gputree":
            ours = process
        else:
            peers[contender] = process
        for beaten in peers.keys() - fastest_peers(peers):
            peers.pop(beaten).close()
    if not ours:
        return []
    print("\n" + stage_line("gputree", ours.result))
    return race(name, WORKLOADS[name].target_ratio, ours, peers, options.race_seconds)


if __name__ == "__main__":
    main()
