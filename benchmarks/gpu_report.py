"""Check and time the CUDA back end on a GPU server, within 8 minutes: `python -m benchmarks.gpu_report`.

The most important figures come first, and what there was no time for is named at the end.
`--emulate` runs the same steps at a tiny size on the emulated GPU, to test this code.
"""

import argparse
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import closing, nullcontext
from importlib import import_module
from pathlib import Path
from typing import Any

from benchmarks.contenders import CONTENDERS
from benchmarks.gpu_jobs import JOBS, MAIN_JOBS, OURS, Entrant, Job
from benchmarks.process import ROOT, run_trial
from benchmarks.trial import Trial
from benchmarks.workloads import EVERY_WORKLOAD, FIT, MANY_ROWS, ONE_ROW, write_workload
from gputree.backends.cuda import opening
from gputree.core.threads import thread_count

TOTAL_SECONDS = 465
# Peers make way for the checks after so long.
RIVALS_UNTIL_SECONDS = 290
TESTS_SECONDS, SANITIZER_SECONDS, TRIAL_SECONDS = 150, 50, 60
# With less left, no step is begun. Making a table cannot be stopped, and must fit into this and the slack.
LEAST_SECONDS = 15
MEMORY_CAP_BYTES = 48e9
N_KERNELS_SHOWN = 8
TABLE_HEAD = (
    "| Job | Contender | Version | Time, s | Target, s | Held-out score | Peak MB | One row, µs "
    "| Many rows, ms |\n|---|---|---" + "|--:" * 6 + "|"
)


def table_row(job: Job, entrant: Entrant, result: dict[str, Any]) -> str:
    cells = [job.workload, entrant.label]
    if "failure" in result:
        return f"| {' | '.join(cells)} | | {result['failure']} | | | | | |"
    seconds = result["seconds"]
    cells += [result["version"], f"{seconds[EVERY_WORKLOAD[job.workload].tasks[0]]:.4f}"]
    cells += [f"{job.target_seconds:g}" if job.target_seconds and entrant == job.lead else ""]
    cells += [f"{result['score']:.4f}", f"{result['peak_bytes'] / 1e6:,.0f}"]
    for task, unit in ((ONE_ROW, 1e6), (MANY_ROWS, 1e3)):
        cells.append(f"{unit * seconds[task]:,.1f}" if task in seconds else "")
    return f"| {' | '.join(cells)} |"


def kernel_line(label: str, result: dict[str, Any]) -> str:
    """Kernels are timed in a fit of their own, without graphs."""
    kernels = result["kernels"]
    longest = ", ".join(
        f"{name} {1e3 * seconds:.1f}" for name, seconds in list(kernels.items())[:N_KERNELS_SHOWN]
    )
    in_all = f"{1e3 * result['seconds'][FIT]:.1f} ms in all, " if FIT in result["seconds"] else "its fit has "
    return f"- {label}: {in_all}{1e3 * sum(kernels.values()):.1f} ms in kernels ({longest})."


class Report:
    def __init__(self, folder: Path, tables: Path, emulated: bool) -> None:
        """`tables` is an empty folder, which holds each job's table from its first trial on."""
        self._folder, self._tables, self._emulated = folder, tables, emulated
        self._start = time.monotonic()
        self._results: dict[Job, dict[Entrant, dict[str, Any]]] = {}
        self.problems: list[str] = []
        self.not_reached: list[str] = []
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "report.md").write_text("")

    def say(self, text: str) -> None:
        """Written at once, so that a run that is cut off still leaves its findings."""
        print(text, flush=True)
        with (self._folder / "report.md").open("a") as report:
            print(text, file=report)

    def run_checks(self) -> None:
        self.say("\n## Checks\n")
        if self._emulated:
            selection = ["-k", "cuda and xor"]
        else:
            # The compile tests need no card, and CUDA does not survive a fork.
            selection = [
                "-k",
                "cuda and not cuda_compile and not fork",
                "-n",
                str(min(thread_count(None), 8)),
            ]
        self._check(
            "tests",
            [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *selection],
            TESTS_SECONDS,
        )
        fits = [sys.executable, "-m", "benchmarks.every_kernel"]
        if self._emulated:
            self._check("every-kernel", [*fits, "--emulate"], TESTS_SECONDS)
            return
        self._check("doctor", [sys.executable, "-m", "gputree", "doctor"], TESTS_SECONDS)
        for tool in ("memcheck", "racecheck"):
            self._check(
                tool, ["compute-sanitizer", "--tool", tool, "--error-exitcode", "1", *fits], SANITIZER_SECONDS
            )

    def time_jobs(self, title: str, trials: list[tuple[Job, Entrant]], until: float = TOTAL_SECONDS) -> None:
        """Those that can run and have not, up to so many seconds after the start."""
        trials = [
            (job, entrant)
            for job, entrant in trials
            if self._can_run(entrant.contender) and entrant not in self._results.get(job, {})
        ]
        if not trials:
            return
        self.say(f"\n## {title}\n\n{TABLE_HEAD}")
        kernel_lines = []
        for job, entrant in trials:
            if self._seconds_left(until) >= LEAST_SECONDS and (result := self._trial(job, entrant, until)):
                self._results.setdefault(job, {})[entrant] = result
                self.say(table_row(job, entrant, result))
                if "kernels" in result:
                    kernel_lines.append(kernel_line(f"{job.workload}, {entrant.label}", result))
        self.say("\n".join(["", *kernel_lines]))

    def compare_models(self, job: Job) -> None:
        """A trial of ours that has failed fails this too, unless only the CPU ran out of time."""
        results = {
            entrant: result
            for entrant, result in self._results.get(job, {}).items()
            if not (entrant.device == "cpu" and result.get("failure", "").startswith("stopped after"))
        }
        if any(self._can_run(entrant.contender) and entrant not in results for entrant in job.entrants()):
            self.not_reached.append(job.workload if not results else f"part of {job.workload}")
        ours = [result for entrant, result in results.items() if entrant.contender == OURS]
        fingerprints = [result.get("fingerprint") for result in ours if not result.get("lacks_table")]
        if len(fingerprints) > 1 or None in fingerprints:
            agree = len(set(fingerprints)) == 1 and None not in fingerprints
            self._verdict(f"{job.workload} fingerprints", agree, str(set(fingerprints)))

    def sweep(self, job: Job) -> None:
        self.say(f"\n## Sizes, on {job.workload}\n")
        tiny = ["--emulate", "--repeats", "1"] * self._emulated
        command = [sys.executable, "-m", "benchmarks.sweep", job.workload, "--scale", str(job.scale), *tiny]
        self._check(name := f"sweep-{job.workload}", command, TESTS_SECONDS)
        if name not in self.not_reached:
            self.say("\n" + (self._folder / f"{name}.log").read_text())

    def _can_run(self, contender: str) -> bool:
        return contender == OURS or (CONTENDERS[contender].is_installed and not self._emulated)

    def _trial(self, job: Job, entrant: Entrant, until: float) -> dict[str, Any] | None:
        """None if the report's own time has cut it short."""
        folder = self._tables / job.workload
        try:
            if not (folder / "workload.pickle").exists():
                folder.mkdir(exist_ok=True)
                write_workload(job.workload, job.scale, folder)
        except FileNotFoundError as error:
            return {"failure": f"skipped: {error}", "lacks_table": True}
        trial = Trial(
            workload=job.workload,
            folder=str(folder),
            n_threads=thread_count(None),
            emulated=self._emulated,
            scale=min(job.scale, 1),
            **entrant._asdict(),
        )
        result = run_trial(trial, MEMORY_CAP_BYTES, min(TRIAL_SECONDS, self._seconds_left(until)))
        return None if "failure" in result and self._seconds_left(until) <= 0 else result

    def _check(self, name: str, command: list[str], seconds: float) -> None:
        if not shutil.which(command[0]):
            self._verdict(name, False, f"{command[0]} is not on the PATH")
            return
        if self._seconds_left() < LEAST_SECONDS:
            self.not_reached.append(name)
            return
        environment = os.environ | {"GPUTREE_TEST_DEVICE": "emulator" if self._emulated else "gpu"}
        log_path = self._folder / f"{name}.log"
        with log_path.open("w") as log:
            process = subprocess.Popen(
                command, cwd=ROOT, env=environment, stdout=log, stderr=log, start_new_session=True
            )
            try:
                process.wait(min(seconds, self._seconds_left()))
            except subprocess.TimeoutExpired:
                if self._seconds_left() > 0:
                    self._verdict(name, False, f"took over {seconds} s")
                else:
                    self.not_reached.append(name)
                return
            finally:
                if process.poll() is None:
                    os.killpg(process.pid, signal.SIGKILL)
        self._verdict(name, process.returncode == 0, " ".join(log_path.read_text().splitlines()[-1:]))

    def _verdict(self, name: str, passed: bool, detail: str) -> None:
        self.say(f"- {name}: {'passed' if passed else 'FAILED'} ({detail})")
        if not passed:
            self.problems.append(name)

    def _seconds_left(self, until: float = TOTAL_SECONDS) -> float:
        return until - (time.monotonic() - self._start)


def fill_report(report: Report, jobs: list[Job], with_checks: bool) -> None:
    main_names = [job.workload for job in MAIN_JOBS]
    main_jobs = [job for job in jobs if job.workload in main_names]
    report.time_jobs("The main jobs", [(job, job.lead) for job in main_jobs])
    rivals = [(job, rival) for job in main_jobs for rival in job.rivals()]
    report.time_jobs("The same for a peer", rivals, RIVALS_UNTIL_SECONDS)
    if with_checks:
        report.run_checks()
    report.time_jobs("Other jobs, inputs and peers", [(job, who) for job in jobs for who in job.entrants()])
    report.say("\n## The same model\n")
    for job in jobs:
        report.compare_models(job)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--out", type=Path, default=Path("gpu-report"), help="the folder for the report and its logs"
    )
    parser.add_argument("--only", nargs="+", choices=["checks", *JOBS], default=["checks", *JOBS])
    parser.add_argument("--sweep", action="store_true", help="only vary the tunable sizes")
    parser.add_argument("--commit", help="this code's commit, if it has left its repository")
    parser.add_argument("--emulate", action="store_true")
    options = parser.parse_args()
    with import_module("tests.emulator").emulated_gpu() if options.emulate else nullcontext():
        if reason := opening.why_unusable():
            sys.exit(f"The GPU report needs a GPU: {reason}")
        with closing(opening.open_device()) as gpu:
            card = gpu.name

    jobs = [job.emulated() if options.emulate else job for name, job in JOBS.items() if name in options.only]
    with tempfile.TemporaryDirectory() as tables:
        report = Report(options.out, Path(tables), options.emulate)
        commit = options.commit or own_commit(ROOT)
        report.say(f"# GPU report\n\n{card}, {thread_count(None)} CPU threads, commit {commit}")
        if absent := {peer for job in jobs for peer in job.peers if not CONTENDERS[peer].is_installed}:
            report.say(f"\nNot installed, and so not raced: {', '.join(sorted(absent))}.")
        if options.sweep:
            for job in jobs:
                report.sweep(job)
        else:
            fill_report(report, jobs, "checks" in options.only)
    if report.not_reached:
        report.say(f"\nNo time for: {'; '.join(report.not_reached)}. Run the rest with --only.")
    report.say(f"\nFailed: {', '.join(report.problems)}." if report.problems else "\nAll that ran passed.")
    sys.exit(bool(report.problems))


def own_commit(folder: Path) -> str:
    """Git would otherwise describe any repository that a copy of the code happens to lie in."""
    if not shutil.which("git") or not (folder / ".git").exists():
        return "unknown"
    described = subprocess.run(
        ["git", "describe", "--always", "--dirty"], cwd=folder, capture_output=True, text=True
    )
    return described.stdout.strip() or "unknown"


if __name__ == "__main__":
    main()
