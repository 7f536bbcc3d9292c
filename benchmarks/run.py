"""Time gputree beside the installed peers on this machine's CPU: `python -m benchmarks.run`."""

import argparse
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

from benchmarks.contenders import CONTENDERS
from benchmarks.process import TrialProcess
from benchmarks.ratios import (
    OURS,
    Result,
    Results,
    draw_ratios,
    fastest_peers,
    in_one_line,
    missed_targets,
    race,
    tables,
)
from benchmarks.trial import Trial
from benchmarks.workloads import WORKLOADS, write_workload
from gputree.core.threads import thread_count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, help="in place of each workload's own")
    parser.add_argument("--threads", type=int, default=thread_count(None))
    parser.add_argument("--scale", type=float, default=1.0, help="a factor on the number of rows")
    parser.add_argument("--memory-cap-gb", type=float, default=12.0, help="for each contender")
    parser.add_argument("--max-seconds", type=float, default=300.0, help="for each contender")
    parser.add_argument("--race-seconds", type=float, default=3.0, help="for each task's turns, at least")
    parser.add_argument("--chart", type=Path, help="a picture of the ratios")
    options = parser.parse_args()
    results = Results()
    for name in options.workloads:
        with tempfile.TemporaryDirectory() as folder, ExitStack() as processes:
            if found := _run_workload(name, Path(folder), options, processes):
                results[name] = found
    versions = {
        f"{name} {own['version']}"
        for found in results.values()
        for name, own in found.items()
        if "seconds" in own
    }
    print(f"\n{options.threads} threads; {', '.join(sorted(versions))}.\n\n{tables(results)}")
    print(f"\nMissed targets: {', '.join(missed_targets(results)) or 'none'}.")
    if options.chart:
        draw_ratios(results, options.chart)


def _run_workload(
    name: str, folder: Path, options: argparse.Namespace, closer: ExitStack
) -> dict[str, Result]:
    try:
        write_workload(name, options.scale, folder)
    except FileNotFoundError as error:
        print(f"{name} is skipped: {error}.")
        return {}
    print(name, flush=True)
    processes, results = dict[str, TrialProcess](), dict[str, Result]()
    entered = options.contenders or (OURS, *WORKLOADS[name].peers)
    for contender in (own for own in entered if CONTENDERS[own].is_installed):
        trial = Trial(contender, name, str(folder), options.threads, scale=min(options.scale, 1))
        process = TrialProcess(trial, options.memory_cap_gb * 1e9, options.max_seconds)
        processes[contender] = closer.enter_context(closing(process))
        results[contender] = process.result
        print(f"  {contender}: {in_one_line(process.result)}", flush=True)
        for beaten in processes.keys() - {OURS, *fastest_peers(results).values()}:
            processes.pop(beaten).close()
    if "seconds" in results.get(OURS, {}):
        race(processes, results, options.race_seconds)
    return results


if __name__ == "__main__":
    main()
