"""NVRTC needs no device, so every kernel is compiled for real, and its machine code inspected."""

import pickle
import re
import subprocess
import sys
from importlib.metadata import PackageNotFoundError, files
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import pytest

from gputree.backends.cuda import tuning
from gputree.backends.cuda.program import COMPILE_OPTIONS, all_programs
from tests.support import unavailable

PROGRAMS = all_programs()
GROWTH_PROGRAMS = [name for name, program in PROGRAMS.items() if "count_rows" in program.kernels]
OPTIONS_THAT_CUPY_ADDS = ("-ftz=true", "--device-as-default-execution-space")
ROWS_IN_FLIGHT = 4  # as in histogram.cu
# Without a stated rounding mode the assembler would still be free to fuse a multiply with an add.
FUSABLE = re.compile(r"\b(?:fma\.\w+|mul|add|sub)\.f64")


class Compiled(NamedTuple):
    cubin: bytearray
    ptx: bytearray


def compiled(source, architecture, options=COMPILE_OPTIONS):
    try:
        files("cuda-bindings")
    except PackageNotFoundError:
        unavailable("cuda-bindings is not installed")
    command = [sys.executable, Path(__file__).with_name("run_nvrtc.py"), f"-arch={architecture}"]
    run = subprocess.run(
        [*command, *options, *OPTIONS_THAT_CUPY_ADDS], input=source.encode(), capture_output=True
    )
    assert run.returncode == 0, run.stderr.decode()
    return Compiled(*pickle.loads(run.stdout))


def inspect_cubin(tool, flag, cubin):
    try:
        executable = next(path.locate() for path in files(f"nvidia-cuda-{tool}") if path.name == tool)
    except PackageNotFoundError:
        pytest.skip(f"nvidia-cuda-{tool} is not installed")
    with TemporaryDirectory() as folder:
        (path := Path(folder) / "kernels.cubin").write_bytes(cubin)
        return subprocess.check_output([executable, flag, path], text=True)


def code_of(machine_code, kernel):
    [body] = re.findall(rf"^\.text\.{kernel}:(.*?)(?=^\.text\.|\Z)", machine_code, re.S | re.M)
    return body


def global_loads(machine_code, kernel):
    """The widths in bits of a kernel's loads from global memory."""
    return [
        int(bits or 32) for bits in re.findall(r"\bLDG\.E(?:\.[US]?(\d+))?", code_of(machine_code, kernel))
    ]


def counting_loop(machine_code):
    """The shortest loop that adds to shared memory and loads several rows, with its rare branches."""
    body = code_of(machine_code, "count_rows")
    loops = [
        body[body.index(f"{jump[1]}:") : jump.end()] for jump in re.finditer(r"BRA[^`\n]*`\((\S+)\) ;", body)
    ]
    return min(
        (loop for loop in loops if "ATOMS" in loop and loop.count("LDG") >= 3 * ROWS_IN_FLIGHT), key=len
    )


def resources(cubin, kind):
    usage = inspect_cubin("cuobjdump", "--dump-resource-usage", cubin)
    return {
        kernel: int(amount) for kernel, amount in re.findall(rf"Function (\w+):\s+.*?\b{kind}:(\d+)", usage)
    }


def check_registers(program, cubin):
    assert resources(cubin, "STACK") == dict.fromkeys(program.kernels, 0), "registers spill"
    registers = resources(cubin, "REG")
    assert 2 * tuning.BLOCK_THREADS * registers.get("search_nodes", 0) <= 65_536, "two blocks do not fit"


def check_instructions(program, cubin):
    machine_code = inspect_cubin("nvdisasm", "--print-code", cubin)
    if "count_rows" in program.kernels:
        atomics = set(re.findall(r"\b(?:ATOM|RED)[\w.]*", machine_code))
        assert any(atomic.startswith("ATOMS") for atomic in atomics)
        assert not [atomic for atomic in atomics if "CAS" in atomic], "an atomic is a compare-and-swap loop"
        # Single bytes are read only of drawn features.
        assert 8 in global_loads(machine_code, "count_drawn_rows")
        assert 8 not in global_loads(machine_code, "count_rows")
        for kernel in ("count_rows", "count_drawn_rows", "search_nodes"):  # the emulator needs no fence
            code = code_of(machine_code, kernel)
            assert "MEMBAR.SC.GPU" in code, "the last block to finish may miss the others' writes"
            assert "CCTL.IVALL" in code, "or find older ones in its cache"
        loop = counting_loop(machine_code)
        assert loop.count(";") <= 24 * ROWS_IN_FLIGHT * tuning.WORD_FEATURES, "over 24 instructions a cell"
        if "#define HAS_CLASSES 0\n#define WEIGHTED 1" in program.source:
            assert loop.count("LDG.E.128") == ROWS_IN_FLIGHT, "a row's weight and value are not one load"
    for kernel in {"find_leaves", "sum_leaves"} & set(program.kernels):
        assert 128 in global_loads(machine_code, kernel), "a step down a tree is more than one load"


# A variant of growth takes several seconds, so most are slow tests. These have each setting on and off.
QUICK_GROWTH = [
    ("weighted regression", "sm_90"),
    ("plain classes", "sm_90"),
    ("plain regression with categories", "sm_75"),
    ("weighted classes with categories", "sm_120"),
]


def compilations():
    for name, architecture in product(PROGRAMS, ["sm_75", "sm_80", "sm_90", "sm_120"]):
        is_quick = (
            (name, architecture) in QUICK_GROWTH if name in GROWTH_PROGRAMS else architecture != "sm_80"
        )
        yield pytest.param(name, architecture, marks=() if is_quick else pytest.mark.slow)


@pytest.mark.parametrize(("name", "architecture"), list(compilations()))
def test_every_kernel_compiles_to_the_code_that_the_design_expects(name, architecture):
    """All checks of a compilation are one test, so that no second process repeats it."""
    program = PROGRAMS[name]
    is_inspected = architecture == "sm_90"  # the others are compiled without optimising, which is quicker
    options = COMPILE_OPTIONS if is_inspected else (*COMPILE_OPTIONS, "--Ofast-compile=max")
    cubin, ptx = compiled(program.source, architecture, options)
    assert len(program.kernels) == len(re.findall(r"^(?:PAIRED_)?KERNEL\(", program.source, re.M)) > 0
    for kernel in program.kernels:
        assert f".text.{kernel}\0".encode() in cubin
    assert not FUSABLE.findall(ptx.decode())
    if name in GROWTH_PROGRAMS:
        assert 0 < resources(cubin, "SHARED")["search_nodes"] <= tuning.SEARCH_STATIC_BYTES
    if is_inspected:
        check_registers(program, cubin)
        check_instructions(program, cubin)


def test_the_check_for_fused_operations_can_fail():
    assert FUSABLE.findall(compiled(PROGRAMS["prediction"].source, "sm_90", ("--std=c++17",)).ptx.decode())


def test_a_record_that_python_misreads_does_not_compile():
    source = PROGRAMS["prediction"].source.replace("  i32 n_steps;", "  i32 n_steps, unread[2];")
    with pytest.raises(AssertionError, match="NumPy lays out Voting in another way"):
        compiled(source, "sm_90")
