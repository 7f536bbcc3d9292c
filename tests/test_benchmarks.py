"""The benchmarks' arithmetic, and that their commands run at a tiny size. Nothing here judges a time."""

import os
import re
import shlex
import subprocess
import sys
from importlib import import_module
from types import SimpleNamespace

import numpy as np
import pytest

from benchmarks import gpu_report, ratios, trial
from benchmarks.contenders import CONTENDERS
from benchmarks.every_kernel import run_fits
from benchmarks.gpu_jobs import JOBS, MAIN_JOBS
from benchmarks.gpu_report import Report, own_commit
from benchmarks.process import ROOT, run_trial
from benchmarks.trial import Trial
from benchmarks.workloads import FIT, MANY_ROWS, TASKS, WORKLOADS, write_workload
from gputree.backends.cuda.program import all_programs
from tests.emulator import to_device
from tests.support import emulated_gpu


def words_of(argument):
    return shlex.split(argument) if isinstance(argument, str) else [str(argument)]


@pytest.fixture
def run(monkeypatch, capsys):
    def run_main(*arguments):
        monkeypatch.setattr(sys, "argv", [word for own in arguments for word in words_of(own)])
        import_module(f"benchmarks.{sys.argv[0]}").main()
        return capsys.readouterr().out

    return run_main


def result(fit, prediction=1.0, megabytes=1):
    return {"seconds": {FIT: fit, MANY_ROWS: prediction}, "score": 0.5, "peak_bytes": 1e6 * megabytes}


def test_a_ratio_is_over_the_fastest_peer_of_that_task():
    results = {"gputree": result(2, 2), "bonsai": result(5, 3), "XGBoost": result(9, 1), "LightGBM": {}}
    assert [ratios.speed_ratio(results, task) for task in (FIT, MANY_ROWS)] == [2.5, 0.5]
    assert ratios.speed_ratio({"gputree": result(2)}, FIT) is None
    assert "| 31 leaves | 2 s | 5 s | 9 s | 2.50x | 1.50x |" in ratios.tables({"31 leaves": results})


@pytest.mark.parametrize(
    ("name", "ours", "is_missed"),
    [
        ("boost", result(4), False),
        ("boost", result(4.01), True),
        ("boost", result(1, prediction=99), False),
        ("boost", {"failure": "stopped"}, True),
        ("1,000 trees", result(99, prediction=1.4), False),
        ("1,000 trees", result(1, prediction=1.5), True),
        ("sparse ones", result(99, megabytes=400), False),
        ("sparse ones", result(1, megabytes=401), True),
        ("sparse ones", {"failure": "stopped"}, True),
    ],
)
def test_a_missed_target_is_named(name, ours, is_missed):
    assert ratios.missed_targets({name: {"gputree": ours, "bonsai": result(10)}}) == [name] * is_missed


@pytest.mark.parametrize(("peers_turns", "median"), [([0.3, 0.1, 0.2], 0.2), ([8, 11], 9.5), ([19], 19)])
def test_a_race_has_three_turns_unless_they_are_long(monkeypatch, peers_turns, median):
    clock, (first, *later) = [0.0], peers_turns
    monkeypatch.setattr(ratios, "time", SimpleNamespace(monotonic=lambda: sum(clock)))

    def process(turns):
        return SimpleNamespace(take_turn=lambda task: clock.append(turns.pop()) or clock[-1])

    results = {"gputree": {"seconds": {FIT: 2}}, "bonsai": {"seconds": {FIT: first}}}
    ratios.race({"gputree": process([2] * 9), "bonsai": process(later)}, results, 0)
    assert (results["bonsai"]["seconds"][FIT], later) == (median, [])


@pytest.mark.parametrize("name", WORKLOADS)
def test_every_workload_can_be_measured(name, tmp_path, monkeypatch):
    workload = WORKLOADS[name]
    assert set(workload.peers) < set(CONTENDERS)
    monkeypatch.setitem(WORKLOADS, name, workload._replace(train_rows=60, test_rows=60, n_trees=2))
    monkeypatch.setattr(trial, "MAX_CALLS", 1)
    # Each of these would take longer than the fits.
    monkeypatch.setattr(trial, "_return_free_memory", lambda: None)
    monkeypatch.setattr(trial, "packages_distributions", lambda: {"gputree": ["gputree-learn"]})
    try:
        write_workload(name, 1, tmp_path)
    except FileNotFoundError as error:
        pytest.skip(str(error))
    [figures] = trial.measure(Trial("gputree", name, str(tmp_path), 1, scale=1e-3), [])
    assert tuple(figures["seconds"]) == workload.tasks
    assert np.isfinite(figures["score"])


@pytest.mark.slow
def test_the_benchmark_races_in_processes_and_draws_the_ratios(run, tmp_path):
    chosen = "--scale 0.04 --workloads 'sparse forest' --threads 1 --race-seconds 0"
    output = run("run", chosen, "--chart", tmp_path / "chart.png")
    [scores] = re.findall(r"\| sparse forest \| (0\.\d{4}) \| (0\.\d{4}) \|", output)
    assert float(scores[0]) == pytest.approx(float(scores[1]), abs=0.15)
    assert re.search(r"\| sparse forest( \| [\d.]+ m?s){2} \| [\d.]+x \| 1.00x \|", output)
    assert (tmp_path / "chart.png").read_bytes().startswith(b"\x89PNG")


def test_the_benchmark_goes_on_past_a_contender_that_is_stopped(run):
    output = run("run --scale 0.001 --workloads boost --contenders gputree scikit-learn --max-seconds 0")
    assert (output.count("stopped after 0 s"), "Missed targets: boost." in output) == (2, True)


def test_the_devices_traffic_is_counted(run):
    with emulated_gpu():
        output = run("device_traffic --rows 99 300 --trees 1 2 --rounds 1 2 --round-rows 200")
    assert re.search(r"Boosting, 2 rounds \| 99( \| [\d,.]+){11} \|(?s:.*)255 leaves", output)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "printed"),
    [
        ("scaling --scale 0.001 --repeats 1", r"Ten times the classes, from 10 \| [\d.]+x"),
        ("losses --scale 0.01 --repeats 1", r"\| claims \| tweedie( \| [\d.]+){4} \|"),
        ("joint speed growth --scale 0.001 --repeats 1", r"\| Survival \| 1,000( \| [\d.]+){3} \|"),
        (
            "outputs times --sizes small --scale 0.1 --repeats 1",
            r"\| gputree, one quantile( \| [\d.]+){2} \|",
        ),
        ("vector_leaves --scale 0.05 --repeats 1", r"\| 26 classes( \| [\d.]+){6} \|"),
        ("streaming --rows 2000", r"\| 2,000 \| [\d.]+ \| \d+ \| \d\.\d\d \|"),
        ("large_csv --table mixed --rows 2000 --repeats 1", r"\| DuckDB's read( \| [\d.]+){4} \|"),
        ("sweep tall --scale 0.0001 --repeats 1 --emulate", "Every size gave the same model"),
        ("cluster --rows 5000", "The same model: True"),
        ("start_up --repeats 1", r"\| Compile trees.* \| [\d.]+ s \|"),
    ],
)
def test_the_other_measurements_run(run, command, printed):
    if command.startswith(("losses", "vector_leaves", "joint", "outputs")):
        pytest.importorskip("lightgbm")
    if command.startswith(("joint", "outputs")):
        pytest.importorskip("xgboost")
    assert re.search(printed, run(command))


def test_a_contender_over_its_memory_cap_is_stopped(tmp_path):
    write_workload("tall", 0.001, tmp_path)
    assert "of memory" in run_trial(Trial("gputree", "tall", str(tmp_path), 1), 1e6, 600)["failure"]


@pytest.mark.parametrize(
    ("steps", "checks"),
    [("boost", []), pytest.param("checks boost", ["tests", "every-kernel"], marks=pytest.mark.slow)],
)
def test_the_gpu_report_runs_under_the_emulator(run, tmp_path, capsys, steps, checks):
    with emulated_gpu(), pytest.raises(SystemExit, match="False"):
        run("gpu_report --emulate --only", steps, "--out", tmp_path)
    output = capsys.readouterr().out
    assert output == (tmp_path / "report.md").read_text()
    assert re.findall(r"- (.*): passed", output) == [*checks, "boost fingerprints"]
    assert len(re.findall(r"input: [\d.]+ ms in all, [\d.]+ ms in kernels \(\w+ \d", output)) == 2


def test_a_slow_gpu_report_times_the_main_jobs_first_ends_in_time_and_names_the_rest(tmp_path, monkeypatch):
    clock, timed = SimpleNamespace(now=0, monotonic=lambda: clock.now), []

    def slow_trial(trial, memory_cap_bytes, max_seconds):
        clock.now += min(35, max_seconds)
        timed.append((trial.workload, trial.contender))
        figures = {"version": "1", "score": 1, "peak_bytes": 1, "fingerprint": "same"}
        return {"failure": "stopped"} if max_seconds < 35 else figures | {"seconds": dict.fromkeys(TASKS, 1)}

    monkeypatch.setattr(gpu_report, "time", clock)
    monkeypatch.setattr(gpu_report, "run_trial", slow_trial)
    monkeypatch.setattr(gpu_report, "write_workload", lambda *arguments: None)
    report = Report(tmp_path, tmp_path, emulated=False)
    gpu_report.fill_report(report, list(JOBS.values()), with_checks=False)
    assert timed[: len(MAIN_JOBS)] == [(job.workload, "gputree") for job in MAIN_JOBS]
    assert clock.now < 8 * 60
    assert (report.problems, "mixed" in report.not_reached) == ([], True)


@pytest.mark.parametrize(
    ("device", "failure", "passes"),
    [
        ("cpu", "stopped after 60 s", True),
        ("cpu", "failed: error", False),
        ("cuda", "stopped after 60 s", False),
    ],
)
def test_of_our_failed_trials_only_a_slow_cpu_leaves_the_report_passing(tmp_path, device, failure, passes):
    report, job = Report(tmp_path, tmp_path, emulated=True), JOBS["tall"]
    report._results[job] = {
        entrant: {"failure": failure} if entrant.device == device else {"fingerprint": "same"}
        for entrant in job.entrants()
    }
    report.compare_models(job)
    assert (not report.problems, report.not_reached) == (passes, ["part of tall"] * passes)


def test_the_gpu_report_names_no_commit_of_a_repository_that_it_only_lies_in(tmp_path):
    git = ["git", "-c", "user.name=a", "-c", "user.email=a@example.com"]
    subprocess.run([*git, "init", "-q"], cwd=tmp_path, check=True)
    subprocess.run([*git, "commit", "-q", "--allow-empty", "-m", "first"], cwd=tmp_path, check=True)
    (tmp_path / "copy").mkdir()
    assert re.fullmatch("[0-9a-f]{7,}", own_commit(tmp_path))
    assert own_commit(tmp_path / "copy") == "unknown"


def test_the_tests_can_be_collected_on_a_bare_server():
    absent = (
        "xlsxwriter python_calamine duckdb dask distributed polars onnx onnxruntime shap psycopg playwright"
    )
    code = f"import sys, pytest; sys.modules.update(dict.fromkeys({absent.split()})); "
    code += "sys.exit(pytest.main(['--collect-only', '-q', '-k', 'cuda', '-p', 'no:cacheprovider']))"
    environment = {name: value for name, value in os.environ.items() if name != "CI"}
    result = subprocess.run(
        [sys.executable, "-c", code], cwd=ROOT, env=environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout[-3000:]


@pytest.mark.parametrize(
    ("command", "seconds"),
    [
        ([sys.executable, "-c", "raise SystemExit(1)"], 60),
        ([sys.executable, "-c", "while True: pass"], 0.1),
        (["no-such-tool"], 60),
    ],
)
def test_a_check_that_fails_hangs_or_is_missing_fails_the_report(tmp_path, command, seconds):
    report = Report(tmp_path, tmp_path, emulated=True)
    report._check("memcheck", command, seconds)
    assert report.problems == ["memcheck"]


def test_the_sanitizer_gets_to_see_every_kernel():
    with emulated_gpu() as devices:
        run_fits(to_device)
    kernels = {name for program in all_programs().values() for name in program.kernels}
    assert {name for device in devices for name in device.launches} == {*kernels, "memset"}
