"""NumPy-style docstrings, composed so that each parameter is described once.

A parameter is described by the function or the class that has it, by a base class, or else in `SHARED`.
"""

import inspect
import re
from collections.abc import Callable, Iterable
from textwrap import indent
from typing import Any, TypeVar, get_args

Documented = TypeVar("Documented", bound=Callable[..., Any])
Entries = dict[str, tuple[str, str]]  # by name, the type and the indented description

SHARED = """
model : estimator
    A fitted gputree model.
X : table of shape (rows, features)
    A pandas, Polars or Arrow table, an array, a sparse matrix, a device array, a Dask collection or a
    `gputree.scan`. Text, dates and missing values are taken as they are. A fitted model matches columns by
    name, and takes a dict or a Series as one row.
y : array of shape (rows,)
    The classes or the values to predict. A scan with a target holds them itself.
sample_weight : array of shape (rows,)
    Each row's weight, finite and not negative. A row of weight 0 has no effect.
offset : array of shape (rows,) or (rows, classes)
    Added to each row's boosted score before the link, such as the logarithm of an exposure.
X_val : table of shape (rows, features)
    Validation rows, which the model does not learn from.
y_val : array of shape (rows,)
    Their classes or values.
feature_names : list of str
    Names to show in place of the training table's.
class_names : list of str, or dict
    Names to show for the classes: one for each of `classes_`, or by label.
max_depth : int or None
    The levels of splits to show. None shows all.
ax : matplotlib.axes.Axes
    Where to draw. By default, a new figure of a fitting size.
"""


def documented(public: Documented) -> Documented:
    """Write the Parameters of a function, or of a class and its methods, and a class's Attributes."""
    if not isinstance(public, type):
        _compose(public, [SHARED], [])
        return public
    bases = [_sections(base.__doc__) for base in reversed(public.__mro__[1:]) if _is_ours(base)]
    _compose(
        public, [own.get("Parameters", "") for own in bases], [own.get("Attributes", "") for own in bases]
    )
    for name, method in inspect.getmembers(public, inspect.isfunction):
        if not name.startswith("_") and _is_ours(method):
            _compose(method, [SHARED], [])
    return public


def documented_by(*records: type) -> Callable[[Documented], Documented]:
    """For a function that takes fields of these records, which are `Annotated` with their descriptions."""
    hints = {name: get_args(hint) for record in records for name, hint in record.__annotations__.items()}
    entries = [
        f"{name} : {get_args(own[0])[0].__name__}\n    {own[1]}"
        for name, own in hints.items()
        if _is_described(own)
    ]

    def document(public: Documented) -> Documented:
        _compose(public, entries, [])
        return public

    return document


def _is_described(arguments: tuple[Any, ...]) -> bool:
    return len(arguments) > 1 and isinstance(arguments[1], str)


def _compose(public: Any, parameters: list[str], attributes: list[str]) -> None:
    if not public.__doc__:  # as under python -OO
        return
    sections = _sections(public.__doc__)
    described, listed = _entries([*parameters, sections.pop("Parameters", "")]), Entries()
    for name, parameter in inspect.signature(public).parameters.items():
        if name in described:
            kind, description = described[name]
            if parameter.default is not parameter.empty and ", default=" not in kind:
                kind += f", default={parameter.default!r}"
            listed[name] = kind, description
    composed = {
        "Parameters": _text(listed),
        "Attributes": _text(_entries([*attributes, sections.pop("Attributes", "")])),
    }
    summary = sections.pop("")
    bodies = [f"{title}\n{'-' * len(title)}\n{body}" for title, body in (composed | sections).items() if body]
    public.__doc__ = indent("\n\n".join([summary, *bodies]), "    ").lstrip()


def _sections(docstring: str | None) -> dict[str, str]:
    """By title. What precedes the first has the title ""."""
    pieces = ["", *re.split(r"^(\w[\w ]*)\n-{3,}\n", inspect.cleandoc(docstring or ""), flags=re.MULTILINE)]
    return {title: body.strip("\n") for title, body in zip(pieces[::2], pieces[1::2], strict=True)}


def _entries(bodies: Iterable[str]) -> Entries:
    """A later entry replaces an earlier one."""
    found = (re.findall(r"^(\w+) : (.*)((?:\n {4}.*)+)", body, re.MULTILINE) for body in bodies)
    return {name: (kind, description) for entries in found for name, kind, description in entries}


def _text(entries: Entries) -> str:
    return "\n".join(f"{name} : {kind}{description}" for name, (kind, description) in entries.items())


def _is_ours(definition: Any) -> bool:
    return definition.__module__.startswith("gputree.")
