"""The kernel sources, joined with the constants that they share with Python, and a typed launcher."""

import re
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

import numpy as np

from gputree.backends import byte_routes, row_ranges
from gputree.backends.cuda import tuning
from gputree.backends.cuda.device import Device, DeviceArray
from gputree.core import criteria, hashing, links, records, rounds, types
from gputree.core.records import Channels
from gputree.model import tree

COMPILE_OPTIONS = ("--std=c++17", "--fmad=false")
CELL_TYPES = ("f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "b1")

_C_TYPES = {"u8": "u1", "u16": "u2", "i32": "i4", "u32": "u4", "i64": "i8", "u64": "u8", "f64": "f8"}
_KERNEL = re.compile(r"^KERNEL\((\w+)\) (\w+)\(([^)]*)\)", re.MULTILINE)
_PARAMETER = re.compile(r"(?:(?:In|Out)<(\w+)>|(\w+)) (\w+)")


class Parameter(NamedTuple):
    name: str
    dtype: np.dtype
    is_array: bool


class Kernel(NamedTuple):
    threads: int
    parameters: list[Parameter]


@dataclass(frozen=True)
class Program:
    source: str
    kernels: dict[str, Kernel]


@cache
def table_program() -> Program:
    headers = ("common.cuh", "hashing.cuh", "cells.cuh", "losses.cuh")
    return _program((*headers, "binning.cu", "boosting.cu", "predict.cu"), {}, {})


@cache
def growth_program(classes: bool, weighted: bool, categories: bool) -> Program:
    headers = ("common.cuh", "hashing.cuh", "criteria.cuh", "sums.cuh", "scoring.cuh", "categories.cuh")
    stages = ("histogram.cu", "bags.cu", "split.cu", "partition.cu", *(() if classes else ("leaves.cu",)))
    settings = {"CLASSES": int(classes), "WEIGHTED": int(weighted), "CATEGORIES": int(categories)}
    sum_bits = 8 * Channels(int(classes), weighted).histogram_type.itemsize
    return _program(headers + stages, settings, {"Sum": f"i{sum_bits}"})


def _program(file_names: tuple[str, ...], settings: dict[str, int], aliases: dict[str, str]) -> Program:
    # One string, because CuPy's cache does not see changes in included files.
    body = "".join(
        f'#line 1 "{name}"\n{files("gputree.kernels").joinpath(name).read_text()}' for name in file_names
    )
    constants: dict[str, Any] = {f"CELL_{code.upper()}": index for index, code in enumerate(CELL_TYPES)}
    for module in (types, hashing, criteria, links, rounds, records, row_ranges, byte_routes, tree, tuning):
        constants |= {name: value for name, value in vars(module).items() if type(value) in (int, float)}
    used = set(re.findall(r"\b[A-Z][A-Z0-9_]+\b", body))
    definitions = {
        name: f"({value!r}{'ull' * (type(value) is int and value >= 2**63)})"
        for name, value in (constants | settings).items()
        if name in used
    }
    prelude = "".join(f"#define {name} {text}\n" for name, text in (definitions | aliases).items())

    def parameter(element_type: str, scalar_type: str, name: str) -> Parameter:
        c_type = element_type or scalar_type
        return Parameter(name, np.dtype(_C_TYPES[aliases.get(c_type, c_type)]), bool(element_type))

    kernels = {
        name: Kernel(constants[threads], [parameter(*found) for found in _PARAMETER.findall(parameters)])
        for threads, name, parameters in _KERNEL.findall(body)
    }
    return Program(prelude + body, kernels)


class Launcher:
    """Matches arguments to a kernel's parameters by name, and checks their types, which CuPy does not.

    `standing` arguments go to every kernel that has a parameter of their name.
    """

    def __init__(self, device: Device, program: Program, **standing: Any) -> None:
        self._device, self._program, self._standing = device, program, standing

    def stand(self, **standing: Any) -> None:
        self._standing |= standing

    def per_block(self, kernel: str, n_blocks: int, shared_bytes: int = 0, **given: Any) -> None:
        threads, parameters = self._program.kernels[kernel]
        named = self._standing | given
        arguments = [_typed(kernel, parameter, named[parameter.name]) for parameter in parameters]
        if n_blocks:  # CuPy would run one block for a grid of none
            self._device.launch(self._program.source, kernel, int(n_blocks), threads, shared_bytes, arguments)

    def per_warp(self, kernel: str, n_warps: int, **given: Any) -> None:
        self.per_thread(kernel, n_warps * tuning.WARP_LANES, **given)

    def per_thread(self, kernel: str, n_threads: int, **given: Any) -> None:
        self.per_block(kernel, -(-n_threads // self._program.kernels[kernel].threads), **given)


def _typed(kernel: str, parameter: Parameter, value: Any) -> Any:
    if not parameter.is_array and isinstance(value, int | np.integer):
        return parameter.dtype.type(int(value))  # raises if it does not fit
    if not parameter.is_array and isinstance(value, float) and parameter.dtype == np.float64:
        return np.float64(value)
    if parameter.is_array and isinstance(value, DeviceArray) and value.dtype == parameter.dtype:
        return value
    wanted = (
        f"a device array of {parameter.dtype}" if parameter.is_array else f"a scalar of {parameter.dtype}"
    )
    found = f"{type(value).__name__} of {value.dtype}" if hasattr(value, "dtype") else type(value).__name__
    raise TypeError(f"Argument '{parameter.name}' of kernel {kernel} must be {wanted}, not {found}.")
