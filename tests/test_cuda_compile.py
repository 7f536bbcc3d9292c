"""NVRTC needs no device, so every kernel is compiled for real, and its machine code inspected."""

import re
import subprocess
from functools import cache
from importlib.metadata import PackageNotFoundError, files
from itertools import product
from typing import NamedTuple

import pytest

from gputree.backends.cuda import tuning
from gputree.backends.cuda.program import COMPILE_OPTIONS, all_programs
from tests.support import unavailable

PROGRAMS = all_programs()
GROWTH_PROGRAMS = [name for name, program in PROGRAMS.items() if "count_rows" in program.kernels]
OPTIONS_THAT_CUPY_ADDS = ("-ftz=true", "--device-as-default-execution-space")


class Compiled(NamedTuple):
    cubin: bytearray
    ptx: bytearray


@cache
def compiled(source, architecture, options=COMPILE_OPTIONS):
    try:
        from cuda.bindings import nvrtc
    except ImportError:
        unavailable("cuda-bindings is not installed")
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"gputree.cu", 0, [], [])
    flags = [flag.encode() for flag in (*options, *OPTIONS_THAT_CUPY_ADDS, f"-arch={architecture}")]
    (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), flags)
    log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
    nvrtc.nvrtcGetProgramLog(program, log)
    assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, log.decode()
    cubin = bytearray(nvrtc.nvrtcGetCUBINSize(program)[1])
    nvrtc.nvrtcGetCUBIN(program, cubin)
    ptx = bytearray(nvrtc.nvrtcGetPTXSize(program)[1])
    nvrtc.nvrtcGetPTX(program, ptx)
    return Compiled(cubin, ptx)


def inspect_cubin(tool, flag, source, folder):
    try:
        executable = next(path.locate() for path in files(f"nvidia-cuda-{tool}") if path.name == tool)
    except PackageNotFoundError:
        pytest.skip(f"nvidia-cuda-{tool} is not installed")
    (folder / "kernels.cubin").write_bytes(compiled(source, "sm_90").cubin)
    return subprocess.check_output([executable, flag, folder / "kernels.cubin"], text=True)


# The variants differ only in settings, so the two that use every line stand for them on other cards.
BROAD_PROGRAMS = [name for name in PROGRAMS if name not in GROWTH_PROGRAMS]
BROAD_PROGRAMS += ["plain classes with categories", "weighted regression with categories"]


@pytest.mark.parametrize(
    ("name", "architecture"),
    [
        *product(PROGRAMS, ["sm_90"]),
        *product(BROAD_PROGRAMS, ["sm_75", "sm_120"]),
        *(pytest.param(name, "sm_80", marks=pytest.mark.slow) for name in BROAD_PROGRAMS),
    ],
)
def test_every_kernel_compiles(name, architecture):
    program = PROGRAMS[name]
    cubin = compiled(program.source, architecture).cubin
    assert len(program.kernels) == len(re.findall(r"^(?:PAIRED_)?KERNEL\(", program.source, re.M)) > 0
    for kernel in program.kernels:
        assert f".text.{kernel}\0".encode() in cubin


@pytest.mark.parametrize("name", PROGRAMS)
def test_no_multiply_is_fused_with_an_add(name):
    ptx = compiled(PROGRAMS[name].source, "sm_90").ptx.decode()
    # Without a stated rounding mode the assembler would still be free to fuse them.
    assert not re.findall(r"\b(?:fma\.\w+|mul|add|sub)\.f64", ptx)


def test_the_check_for_fused_operations_can_fail():
    ptx = compiled(PROGRAMS["plain classes"].source, "sm_90", options=("--std=c++17",)).ptx
    assert b"fma.rn.f64" in ptx


@pytest.mark.parametrize("name", PROGRAMS)
def test_no_kernel_spills_registers(name, tmp_path):
    usage = inspect_cubin("cuobjdump", "--dump-resource-usage", PROGRAMS[name].source, tmp_path)
    stack_bytes = dict(re.findall(r"Function (\w+):\s+REG:\d+ STACK:(\d+)", usage))
    assert stack_bytes == dict.fromkeys(PROGRAMS[name].kernels, "0")


@pytest.mark.parametrize("name", GROWTH_PROGRAMS)
def test_two_blocks_fit_a_multiprocessor_where_the_tuning_expects_it(name, tmp_path):
    usage = inspect_cubin("cuobjdump", "--dump-resource-usage", PROGRAMS[name].source, tmp_path)
    found = re.findall(r"Function (\w+):\s+REG:(\d+) STACK:\d+ SHARED:(\d+)", usage)
    registers, shared_bytes = ({kernel[0]: int(kernel[field]) for kernel in found} for field in (1, 2))
    for kernel in ("count_rows", "search_in_blocks", "search_in_warps"):
        assert 2 * PROGRAMS[name].kernels[kernel].threads * registers[kernel] <= 65_536
    assert shared_bytes["search_in_blocks"] <= tuning.SEARCH_STATIC_BYTES


def test_a_record_that_python_misreads_does_not_compile():
    source = PROGRAMS["prediction"].source.replace("  i32 n_steps;", "  i32 n_steps, unread[2];")
    with pytest.raises(AssertionError, match="NumPy lays out Voting in another way"):
        compiled(source, "sm_90")


@pytest.mark.parametrize("name", GROWTH_PROGRAMS)
def test_no_atomic_is_a_compare_and_swap_loop(name, tmp_path):
    machine_code = inspect_cubin("nvdisasm", "--print-code", PROGRAMS[name].source, tmp_path)
    atomics = set(re.findall(r"\b(?:ATOM|RED)[\w.]*", machine_code))
    assert any(atomic.startswith("ATOMS") for atomic in atomics)
    assert not [atomic for atomic in atomics if "CAS" in atomic]


def global_loads(source, kernel, folder):
    """The widths in bits of a kernel's loads from global memory."""
    machine_code = inspect_cubin("nvdisasm", "--print-code", source, folder)
    [body] = re.findall(rf"^\.text\.{kernel}:(.*?)(?=^\.text\.|\Z)", machine_code, re.S | re.M)
    return [int(bits or 32) for bits in re.findall(r"\bLDG\.E(?:\.[US]?(\d+))?", body)]


@pytest.mark.parametrize("kernel", ["find_leaves", "sum_leaves"])
def test_a_step_down_a_tree_is_one_load(kernel, tmp_path):
    assert 128 in global_loads(PROGRAMS["prediction"].source, kernel, tmp_path)


@pytest.mark.parametrize("name", ["plain classes", "weighted regression"])
def test_counting_reads_single_bytes_only_of_drawn_features(name, tmp_path):
    assert 8 in global_loads(PROGRAMS[name].source, "count_drawn_rows", tmp_path)
    assert 8 not in global_loads(PROGRAMS[name].source, "count_rows", tmp_path)
