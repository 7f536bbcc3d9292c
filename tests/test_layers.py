"""Imports point one way, as docs/design.md says."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import gputree

LAYERS = [
    {"core"},
    {"data", "model"},
    {"backends"},
    {"growth"},
    {"estimators", "explain", "export", "files"},
    {"cli"},
]
ROOT = Path(gputree.__file__).parent
MODULES = {
    ".".join(path.relative_to(ROOT.parent).with_suffix("").parts): path
    for path in ROOT.glob("*/**/*.py")
    if path.stem != "__init__"
}


def imports_of(path):
    """The modules of gputree that a file imports, also inside functions."""
    found = set()
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            found |= {node.module, *(f"{node.module}.{alias.name}" for alias in node.names)}
        elif isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
    return found & {*MODULES, "gputree"}


IMPORTS = {name: imports_of(path) for name, path in MODULES.items()}


def layer_of(module):
    package = "cli" if module == "gputree" else module.split(".")[1]  # only the commands use the public face
    return next(level for level, packages in enumerate(LAYERS) if package in packages)


def test_no_import_points_up():
    pairs = [(module, other) for module, imported in IMPORTS.items() for other in imported]
    assert len(pairs) > len(MODULES)
    assert [(module, other) for module, other in pairs if layer_of(other) > layer_of(module)] == []


def test_no_imports_form_a_cycle():
    assert set(TopologicalSorter(IMPORTS).static_order()) >= set(MODULES)
