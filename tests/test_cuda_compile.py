"""NVRTC needs no device, so every kernel is compiled for real, and its machine code inspected."""

import re
import subprocess
from functools import cache
from importlib.metadata import PackageNotFoundError, files
from itertools import product

import pytest

from gputree.backends.cuda.program import COMPILE_OPTIONS, growth_program, table_program
from tests.support import unavailable

PROGRAMS = {"table": table_program()} | {
    "weighted " * weighted + task + " with categories" * categories: growth_program(
        task == "classes", weighted, categories
    )
    for task, weighted, categories in product(["classes", "regression"], [False, True], [False, True])
}
OPTIONS_THAT_CUPY_ADDS = ("-ftz=true", "--device-as-default-execution-space")


@cache
def compiled(source, architecture, output="CUBIN", options=COMPILE_OPTIONS):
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
    code = bytearray(getattr(nvrtc, f"nvrtcGet{output}Size")(program)[1])
    getattr(nvrtc, f"nvrtcGet{output}")(program, code)
    return code


def inspect_cubin(tool, flag, source, folder):
    try:
        executable = next(path.locate() for path in files(f"nvidia-cuda-{tool}") if path.name == tool)
    except PackageNotFoundError:
        pytest.skip(f"nvidia-cuda-{tool} is not installed")
    (folder / "kernels.cubin").write_bytes(compiled(source, "sm_90"))
    return subprocess.check_output([executable, flag, folder / "kernels.cubin"], text=True)


@pytest.mark.parametrize("architecture", ["sm_75", "sm_80", "sm_90", "sm_120"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_every_kernel_compiles(name, architecture):
    program = PROGRAMS[name]
    cubin = compiled(program.source, architecture)
    assert len(program.kernels) == len(re.findall(r"^KERNEL\(", program.source, re.M)) > 0
    for kernel in program.kernels:
        assert f".text.{kernel}\0".encode() in cubin


@pytest.mark.parametrize("name", PROGRAMS)
def test_no_multiply_is_fused_with_an_add(name):
    ptx = compiled(PROGRAMS[name].source, "compute_90", "PTX").decode()
    # Without a stated rounding mode the assembler would still be free to fuse them.
    assert not re.findall(r"\b(?:fma\.\w+|mul|add|sub)\.f64", ptx)


def test_the_check_for_fused_operations_can_fail():
    ptx = compiled(PROGRAMS["classes"].source, "compute_90", "PTX", options=("--std=c++17",))
    assert b"fma.rn.f64" in ptx


@pytest.mark.parametrize("name", PROGRAMS)
def test_no_kernel_spills_registers(name, tmp_path):
    usage = inspect_cubin("cuobjdump", "--dump-resource-usage", PROGRAMS[name].source, tmp_path)
    stack_bytes = dict(re.findall(r"Function (\w+):\s+REG:\d+ STACK:(\d+)", usage))
    assert stack_bytes == dict.fromkeys(PROGRAMS[name].kernels, "0")


@pytest.mark.parametrize("name", [name for name in PROGRAMS if name != "table"])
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
    assert 128 in global_loads(PROGRAMS["table"].source, kernel, tmp_path)


@pytest.mark.parametrize("name", ["classes", "weighted regression"])
def test_counting_reads_single_bytes_only_of_drawn_features(name, tmp_path):
    source = PROGRAMS[name].source
    never_drawn = source.replace("if (!counts_drawn) return view_as<u32>", "return view_as<u32>")
    assert 8 in global_loads(source, "count_rows", tmp_path)
    assert 8 not in global_loads(never_drawn, "count_rows", tmp_path)
