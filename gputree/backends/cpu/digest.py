"""What tells one version of a module's compiled kernels from another. It needs no Numba."""

import hashlib
import re
from functools import cache
from pathlib import Path

_ROOT = Path(__file__).parents[3]
# Kernels take formulas, records and constants from these alone.
_COMPILED_FROM = re.compile(r"gputree\.(core|model|backends(\.cpu(\.\w+)?)?)\.\w+")
_IMPORT = re.compile(r"^from (gputree[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)


@cache
def source_digest(module: str) -> str:
    """Of the module and of all that it imports, so that a change elsewhere compiles nothing again."""
    found, unread = set(), {module}
    while unread:
        found |= unread
        unread = {imported for name in unread for imported in _imports(name)} - found
    return hashlib.sha256("".join(map(_source, sorted(found))).encode()).hexdigest()[:12]


@cache
def _imports(module: str) -> list[str]:
    named = [
        name
        for origin, members in _IMPORT.findall(_source(module))
        for name in (origin, *(f"{origin}.{member}" for member in re.findall(r"\w+", members)))
    ]
    return [name for name in named if _COMPILED_FROM.fullmatch(name) and _source(name)]


@cache
def _source(module: str) -> str:
    """Empty for a name that is no module."""
    path = _ROOT.joinpath(*module.split(".")).with_suffix(".py")
    return path.read_text("utf-8") if path.is_file() else ""
