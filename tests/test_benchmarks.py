"""The benchmark commands run, at a tiny size. Nothing here judges a time."""

import os
import re
import subprocess
import sys
from importlib import import_module

import numpy as np
import pytest

from benchmarks.every_kernel import run_fits
from benchmarks.gpu_report import Report, own_commit
from benchmarks.process import ROOT, run_trial
from benchmarks.serial_share import unshared
from benchmarks.trial import Trial
from benchmarks.workloads import write_workload
from gputree.backends.cuda.program import all_programs
from gputree.core import threads
from tests.emulator import to_device
from tests.support import emulated_gpu


def run(*arguments):
    result = subprocess.run(
        [sys.executable, "-m", *map(str, arguments)], cwd=ROOT, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_the_benchmark_prints_times_scores_memory_stages_and_ratios(tmp_path):
    chosen = ["--scale", "0.005", "--workloads", "wide", "--contenders", "gputree", "scikit-learn", "--chart"]
    output = run("benchmarks.run", *chosen, tmp_path / "chart.png", "--race-seconds", 0)
    assert re.search(r"\| wide \| 0\.\d{4} \| 0\.\d{4} \|\n(?s:.*)\| wide \| \d+ \| \d+ \|", output)
    assert re.search(r"by stage: cuts \d.*subtrees \d", output)
    assert len(re.findall(r"\| wide( \| [\d.]+ [mµ]?s){2} \| [\d.]+x \|", output)) == 3
    assert (tmp_path / "chart.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("command", "printed"),
    [
        ("scaling --scale 0.001 --repeats 1", r"\| boost \| [\d.]+% \| [\d.]+% \|"),
        ("floors --scale 0.001 --workloads boost", r"\| boost \| 0 \| [1-9]"),
        ("sweep tall --scale 0.0001 --repeats 1 --emulate", r"`tile_bytes`(?s:.*)the same model"),
        ("device_traffic --rows 99 300 --trees 1 2 --rounds 1 2", r"Boosting, 2 rounds \| 99 \| \d+ \| 3 \|"),
    ],
)
def test_the_other_measurements_run(monkeypatch, capsys, command, printed):
    monkeypatch.setattr(sys, "argv", command.split())
    with emulated_gpu():
        import_module(f"benchmarks.{sys.argv[0]}").main()
    assert re.search(printed, capsys.readouterr().out)


def test_the_losses_are_compared_with_lightgbms():
    pytest.importorskip("lightgbm")
    output = run("benchmarks.losses", "--scale", 0.01, "--repeats", 1)
    assert re.search(r"\| claims \| tweedie( \| [\d.]+){4} \|", output)
    assert "the same fingerprint" in output


def test_the_sampler_tells_serial_work_from_shared_work_with_and_without_the_gil():
    def in_python(_=None):
        return sum(range(10**7))

    def in_numpy(_=None):
        return np.sort(values)

    values = np.random.default_rng(0).random(3 * 10**6)
    assert unshared(in_numpy) == (1, 0)
    assert unshared(lambda: threads.map_on_threads(in_python, [0], 1)) == (1, 0)
    assert unshared(lambda: threads.map_on_threads(in_python, [0, 1], 1)).holding_gil > 0.8
    assert sum(unshared(lambda: threads.map_on_threads(in_numpy, range(5), 1))) < 0.5


@pytest.mark.slow
def test_the_start_up_benchmark_prints_the_waits():
    assert re.search(r"\| Compile trees.* \| [\d.]+ s \|", run("benchmarks.start_up", "--repeats", 1))


def test_the_streaming_benchmark_prints_time_and_memory():
    assert re.search(r"\| 2,000 \| [\d.]+ \| \d+ \| 0\.\d\d \|", run("benchmarks.streaming", "--rows", 2000))


def test_the_benchmark_goes_on_past_a_contender_that_is_stopped():
    chosen = ["--scale", "0.005", "--workloads", "wide", "--contenders", "gputree", "scikit-learn"]
    assert run("benchmarks.run", *chosen, "--max-seconds", 0).count("stopped after 0 s") == 2


def test_a_contender_over_its_memory_cap_is_stopped(tmp_path):
    write_workload("tall", 0.001, tmp_path)
    assert "of memory" in run_trial(Trial("gputree", "tall", str(tmp_path), 1), 1e6, 600)["failure"]


def test_the_gpu_report_runs_under_the_emulator(tmp_path):
    with emulated_gpu():
        output = run("benchmarks.gpu_report", "--emulate", "--out", tmp_path, "--only", "checks", "boost")
    assert output == (tmp_path / "report.md").read_text()
    assert re.findall(r"- (.*): passed", output) == ["tests", "every-kernel", "boost fingerprints"]
    assert len(re.findall(r"input: [\d.]+ ms in all, [\d.]+ ms in kernels \(\w+ \d", output)) == 2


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
    report = Report(tmp_path, emulated=True)
    report._check("memcheck", command, seconds)
    assert report.problems == ["memcheck"]


def test_the_sanitizer_gets_to_see_every_kernel():
    with emulated_gpu() as devices:
        run_fits(to_device)
    kernels = {name for program in all_programs().values() for name in program.kernels}
    assert {name for device in devices for name in device.launches} == {*kernels, "memset"}
