"""The kernel sources, joined with the constants that they share with Python, and read for their types."""

import re
from dataclasses import dataclass, field
from functools import cache
from importlib.resources import files
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from gputree.backends import byte_routes, sharing
from gputree.backends.cuda import tuning
from gputree.core import (
    criteria,
    hashing,
    links,
    metrics,
    quantiles,
    queries,
    records,
    risk_sets,
    rounds,
    targets,
    thresholds,
    types,
)
from gputree.core.losses import LOSSES, Loss
from gputree.core.records import Channels
from gputree.data import cuts
from gputree.model import tree

COMPILE_OPTIONS = ("--std=c++17", "--fmad=false")
CELL_TYPES = ("f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "b1")

# A kernel may use any number that one of these defines.
_CONSTANT_MODULES = (
    *(
        types,
        hashing,
        criteria,
        links,
        metrics,
        quantiles,
        queries,
        records,
        risk_sets,
        rounds,
        targets,
        thresholds,
    ),
    *(cuts, byte_routes, sharing, tree, tuning),
)
_C_TYPES = {
    "u8": "u1",
    "i16": "i2",
    "u16": "u2",
    "i32": "i4",
    "u32": "u4",
    "i64": "i8",
    "u64": "u8",
    "f64": "f8",
}
_KERNEL = re.compile(r"^(?:PAIRED_)?KERNEL\((\w+)\) (\w+)\(([^)]*)\)", re.MULTILINE)
_RECORD = re.compile(r"^RECORD (\w+) \{\n(.*?)^(?:\};|$)", re.MULTILINE | re.DOTALL)
_TYPE = r"(?:(?:In|Out)<(\w+)>|(\w+))"
_PARAMETER = re.compile(rf"{_TYPE} (\w+)")
_FIELDS = re.compile(rf"^  {_TYPE} ([\w, ]+);", re.MULTILINE)


class Variable(NamedTuple):
    """A kernel's parameter, or a record's field."""

    name: str
    c_type: str  # of its elements, if it is an array
    is_array: bool


class Kernel(NamedTuple):
    threads: int
    parameters: list[Variable]


@dataclass
class Program:
    source: str
    kernels: dict[str, Kernel]
    records: dict[str, list[Variable]]
    _dtypes: dict[tuple[str, np.dtype], np.dtype] = field(default_factory=dict)

    def dtype(self, c_type: str, pointer_type: np.dtype = np.dtype(np.uint64)) -> np.dtype:  # noqa: B008
        """A number's type, or a record's layout as a C compiler has it."""
        if (key := (c_type, pointer_type)) not in self._dtypes:
            layout: Any = _C_TYPES.get(c_type) or [
                (own.name, pointer_type if own.is_array else self.dtype(own.c_type, pointer_type))
                for own in self.records[c_type]
            ]
            self._dtypes[key] = np.dtype(layout, align=True)
        return self._dtypes[key]


@cache
def table_program() -> Program:
    return _program(
        "hashing.cuh cells.cuh thresholds.cuh places.cuh binning.cu sorting.cu cuts.cu sharing.cu"
    )


@cache
def outcomes_program() -> Program:
    headers = "hashing.cuh cells.cuh tiles.cuh fixed_point.cuh"
    return _program(f"{headers} outcomes.cu selection.cu targets.cu", Sum="i64")


@cache
def growth_program(classes: bool, weighted: bool, categories: bool) -> Program:
    layouts = "places.cuh routes.cuh fixed_point.cuh thresholds.cuh"
    headers = f"hashing.cuh criteria.cuh {layouts} tiles.cuh work.cuh sums.cuh"
    counting = "draws.cu histogram.cu bags.cu"
    search = "scoring.cuh categories.cuh choice.cuh feature_search.cuh small_nodes.cuh split.cu"
    leaves = "" if classes else "leaves.cu"
    channels = Channels(records.CLASSES if classes else records.QUANTITY, weighted)
    return _program(
        f"{headers} {counting} {search} partition.cu books.cu leaf_budget.cu {leaves} packing.cu",
        HAS_CLASSES=int(classes),
        WEIGHTED=int(weighted),
        CATEGORIES=int(categories),
        Sum=f"i{8 * channels.histogram_type.itemsize}",
    )


@cache
def boosting_program() -> Program:
    headers = "hashing.cuh criteria.cuh fixed_point.cuh places.cuh tiles.cuh links.cuh losses.cuh scores.cuh"
    structs = ", ".join(loss.__name__ for loss in LOSSES.values())
    return _program(
        f"{headers} boosting.cu class_groups.cu renewal.cu vector_leaves.cu watching.cu",
        LOSS_STRUCTS=structs,
        Sum="i64",
    )


@cache
def joint_program() -> Program:
    return _program("criteria.cuh links.cuh queries.cu risk_sets.cu")


def loss_fields(loss: Loss) -> dict[str, Any]:
    """Those of `Outcomes` in `scores.cuh`."""
    return {"loss": list(LOSSES).index(loss.formulas.name), "link": loss.link, "setting": loss.setting}


@cache
def prediction_program() -> Program:
    return _program("hashing.cuh cells.cuh links.cuh routes.cuh steps.cuh predict.cu")


@cache
def shap_program() -> Program:
    return _program("cells.cuh routes.cuh steps.cuh shap.cu")


def all_programs() -> dict[str, Program]:
    programs = {"table": table_program(), "outcomes": outcomes_program(), "joint": joint_program()}
    programs |= {"boosting": boosting_program(), "prediction": prediction_program(), "shap": shap_program()}
    for classes, weighted, categories in product([False, True], repeat=3):
        words = ["weighted" if weighted else "plain", "classes" if classes else "regression"]
        words += ["with categories"] if categories else []
        programs[" ".join(words)] = growth_program(classes, weighted, categories)
    return programs


def _program(file_names: str, **settings: int | str) -> Program:
    # One string, because CuPy's cache does not see changes in included files.
    body = "".join(
        f'#line 1 "{name}"\n{files("gputree.kernels").joinpath(name).read_text()}'
        for name in ("common.cuh", *file_names.split())
    )
    constants: dict[str, Any] = {f"CELL_{code.upper()}": index for index, code in enumerate(CELL_TYPES)}
    for module in _CONSTANT_MODULES:
        constants |= {name: value for name, value in vars(module).items() if type(value) in (int, float)}
    used = set(re.findall(r"\b[A-Z][A-Z0-9_]+\b", body))
    definitions = {name: _literal(value) for name, value in constants.items() if name in used}
    prelude = "".join(f"#define {name} {text}\n" for name, text in (definitions | settings).items())

    def variables(pattern: re.Pattern[str], text: str) -> list[Variable]:
        return [
            Variable(name, str(settings.get(element or scalar, element or scalar)), bool(element))
            for element, scalar, names in pattern.findall(text)
            for name in names.split(", ")
        ]

    kernels = {
        name: Kernel(constants[threads], variables(_PARAMETER, parameters))
        for threads, name, parameters in _KERNEL.findall(body)
    }
    program = Program(
        prelude + body, kernels, {name: variables(_FIELDS, own) for name, own in _RECORD.findall(body)}
    )
    program.source += "".join(_size_check(program, name) for name in program.records)
    return program


def _literal(value: float) -> str:
    return f"({value}ull)" if isinstance(value, int) and value >= 2**63 else f"({value!r})"


def _size_check(program: Program, record: str) -> str:
    """Fails to compile if the record has been misread. An emulated pointer is longer than a real one."""
    n_pointers = sum(own.is_array for own in program.records[record])
    size = f"{program.dtype(record).itemsize} + {n_pointers} * (sizeof(Out<u8>) - 8)"
    return f'static_assert(sizeof({record}) == {size}, "NumPy lays out {record} in another way");\n'
