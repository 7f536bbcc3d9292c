"""Check and time the CUDA back end on a GPU server, within 8 minutes: `python -m benchmarks.gpu_report`.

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
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

from benchmarks.contenders import CONTENDERS
from benchmarks.process import ROOT, run_trial
from benchmarks.trial import Trial
from benchmarks.workloads import FIT, MANY_ROWS, ONE_ROW, WORKLOADS, write_workload
from gputree.backends.cuda import opening
from gputree.core.threads import thread_count

TOTAL_SECONDS = 465
TESTS_SECONDS, SANITIZER_SECONDS, TRIAL_SECONDS = 150, 50, 60
MEMORY_CAP_BYTES = 48e9
# 10M rows for tall and boost.
SCALES = {"tall": 5.0, "boost": 5.0, "63 leaves": 2.0, "AUC": 5.0, "7 classes": 1.0, "one-hot": 1.0}
SCALES |= {"deep": 1.0, "wide": 1.0, "mixed": 1.0, "forest": 1.0}
HOST_WORKLOADS = "mixed", "one-hot"  # a frame or a sparse matrix cannot lie on the device
EMULATED_SCALES = {name: 600 / WORKLOADS[name].train_rows for name in SCALES}
GPU_PEERS = ("XGBoost", "bonsai")
N_KERNELS_SHOWN = 8
TABLE_HEAD = (
    "| Contender | Version | Fit, s | Held-out score | Peak MB | One row, µs | Many rows, ms |\n"
    "|---|---|--:|--:|--:|--:|--:|"
)


def table_row(label: str, result: dict[str, Any]) -> str:
    if "failure" in result:
        return f"| {label} | | {result['failure']} | | | | |"
    seconds = result["seconds"]
    predictions = (
        f"{unit * seconds[task]:,.1f}" if task in seconds else ""
        for task, unit in ((ONE_ROW, 1e6), (MANY_ROWS, 1e3))
    )
    fit = f"{seconds[FIT]:.3f} | {result['score']:.4f} | {result['peak_bytes'] / 1e6:,.0f}"
    return f"| {label} | {result['version']} | {fit} | {' | '.join(predictions)} |"


def kernel_line(label: str, result: dict[str, Any]) -> str:
    """Kernels are timed in a fit of their own."""
    kernels = result["kernels"]
    longest = ", ".join(
        f"{name} {1e3 * seconds:.1f}" for name, seconds in list(kernels.items())[:N_KERNELS_SHOWN]
    )
    in_all, in_kernels = 1e3 * result["seconds"][FIT], 1e3 * sum(kernels.values())
    return f"{label}: {in_all:.1f} ms in all, {in_kernels:.1f} ms in kernels ({longest})."


class Report:
    def __init__(self, folder: Path, emulated: bool) -> None:
        self._folder, self._emulated = folder, emulated
        self._deadline = time.monotonic() + TOTAL_SECONDS
        self.problems: list[str] = []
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
        for tool in ("memcheck", "racecheck"):
            self._check(
                tool, ["compute-sanitizer", "--tool", tool, "--error-exitcode", "1", *fits], SANITIZER_SECONDS
            )

    def time_workload(self, name: str, scale: float) -> None:
        self.say(f"\n## {name}\n")
        with tempfile.TemporaryDirectory() as folder:
            try:
                write_workload(name, scale, Path(folder))
            except FileNotFoundError as error:
                self.say(f"Skipped: {error}.")
                return
            on_gpu = Trial(
                "gputree",
                name,
                folder,
                thread_count(None),
                "cuda",
                emulated=self._emulated,
                scale=min(scale, 1),
            )
            inputs = {"host": False} if name in HOST_WORKLOADS else {"host": False, "device": True}

            def from_each_input(contender: str) -> dict[str, Trial]:
                return {
                    f"{contender} CUDA, {place} input": replace(
                        on_gpu, contender=contender, input_on_device=on_device
                    )
                    for place, on_device in inputs.items()
                }

            trials = from_each_input("gputree") | {"gputree CPU": replace(on_gpu, device="cpu")}
            n_ours = len(trials)
            for peer in GPU_PEERS:
                if CONTENDERS[peer].is_installed and not self._emulated:
                    trials |= from_each_input(peer)
            self.say(TABLE_HEAD)
            results = {label: self._trial(label, trial) for label, trial in trials.items()}
        ours = dict(list(results.items())[:n_ours])
        self.say("")
        for label, result in ours.items():
            if "kernels" in result:
                self.say(f"- {kernel_line(label, result)}")
        fingerprints = {result.get("fingerprint") for result in ours.values()}
        self._verdict(
            f"{name} fingerprints", len(fingerprints) == 1 and None not in fingerprints, str(fingerprints)
        )

    def sweep(self, name: str, scale: float) -> None:
        self.say(f"\n## Sizes, on {name}\n")
        tiny = ["--emulate", "--repeats", "1"] * self._emulated
        command = [sys.executable, "-m", "benchmarks.sweep", name, "--scale", str(scale), *tiny]
        self._check(f"sweep-{name}", command, TESTS_SECONDS)
        self.say("\n" + (self._folder / f"sweep-{name}.log").read_text())

    def _trial(self, label: str, trial: Trial) -> dict[str, Any]:
        result = run_trial(trial, MEMORY_CAP_BYTES, self._allowed(TRIAL_SECONDS))
        self.say(table_row(label, result))
        return result

    def _check(self, name: str, command: list[str], seconds: float) -> None:
        if not shutil.which(command[0]):
            self._verdict(name, False, f"{command[0]} is not on the PATH")
            return
        environment = os.environ | {"GPUTREE_TEST_DEVICE": "emulator" if self._emulated else "gpu"}
        log_path = self._folder / f"{name}.log"
        with log_path.open("w") as log:
            process = subprocess.Popen(
                command, cwd=ROOT, env=environment, stdout=log, stderr=log, start_new_session=True
            )
            try:
                process.wait(self._allowed(seconds))
            except subprocess.TimeoutExpired:
                self._verdict(name, False, "ran out of time")
                return
            finally:
                if process.poll() is None:
                    os.killpg(process.pid, signal.SIGKILL)
        self._verdict(name, process.returncode == 0, " ".join(log_path.read_text().splitlines()[-1:]))

    def _verdict(self, name: str, passed: bool, detail: str) -> None:
        self.say(f"- {name}: {'passed' if passed else 'FAILED'} ({detail})")
        if not passed:
            self.problems.append(name)

    def _allowed(self, seconds: float) -> float:
        return max(min(seconds, self._deadline - time.monotonic()), 0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--out", type=Path, default=Path("gpu-report"), help="the folder for the report and its logs"
    )
    parser.add_argument("--only", nargs="+", choices=["checks", *SCALES], default=["checks", *SCALES])
    parser.add_argument("--sweep", action="store_true", help="vary the tunable sizes, in place of the peers")
    parser.add_argument("--commit", help="this code's commit, if it has left its repository")
    parser.add_argument("--emulate", action="store_true")
    options = parser.parse_args()
    with import_module("tests.emulator").emulated_gpu() if options.emulate else nullcontext():
        if reason := opening.why_unusable():
            sys.exit(f"The GPU report needs a GPU: {reason}")
        with closing(opening.open_device()) as gpu:
            card = gpu.name

    report = Report(options.out, options.emulate)
    commit = options.commit or own_commit(ROOT)
    report.say(f"# GPU report\n\n{card}, {thread_count(None)} CPU threads, commit {commit}")
    if absent := [peer for peer in GPU_PEERS if not CONTENDERS[peer].is_installed]:
        report.say(f"\nNot installed, and so not raced: {', '.join(absent)}.")
    if "checks" in options.only:
        report.run_checks()
    for name, scale in (EMULATED_SCALES if options.emulate else SCALES).items():
        if name in options.only:
            (report.sweep if options.sweep else report.time_workload)(name, scale)
    report.say(f"\nFailed: {', '.join(report.problems)}." if report.problems else "\nEverything passed.")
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
