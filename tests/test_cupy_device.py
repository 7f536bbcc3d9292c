"""Runs `tests/with_cupy` in a process of its own. CI has a step for it, and hides CuPy from the others."""

import subprocess
import sys
from importlib.metadata import distributions
from pathlib import Path

import pytest

FOLDER = Path(__file__).with_name("with_cupy")


def test_the_real_cupy_over_a_mock_driver():
    if not any(found.version.startswith("14.3.") for found in distributions(name="cupy-cuda13x")):
        pytest.skip("the mock driver needs cupy-cuda13x 14.3")
    command = [sys.executable, "-m", "pytest", "--quiet", "--confcutdir", FOLDER, FOLDER]
    run = subprocess.run(command, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
