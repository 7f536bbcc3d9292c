"""Imports point one way, as docs/design.md says, and a package keeps its private names to itself."""

import ast
import re
from collections import defaultdict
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


def private_names(path):
    """Those that a file defines, and those that it takes from another object or module."""
    defined, taken = set(), set()
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            defined.add(node.name)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            defined.add(node.id)
        elif isinstance(node, ast.Attribute) and ast.unparse(node.value) in ("self", "cls"):
            defined |= {node.attr} if isinstance(node.ctx, ast.Store) else set()
        elif isinstance(node, ast.Attribute):
            taken.add(node.attr)
        elif isinstance(node, ast.ImportFrom):
            taken |= {alias.name for alias in node.names}
    return [{name for name in names if re.match("_[^_]", name)} for names in (defined, taken)]


def test_no_package_uses_anothers_private_names():
    found = {module: private_names(path) for module, path in MODULES.items()}
    owners = defaultdict(set)
    for module, (defined, _) in found.items():
        for name in defined:
            owners[name].add(module.split(".")[1])
    uses = [(module, name) for module, (_, taken) in found.items() for name in taken if name in owners]
    assert ("gputree.estimators.access", "_table") in uses
    assert [(module, name) for module, name in uses if module.split(".")[1] not in owners[name]] == []


def test_no_model_is_of_any_type():
    assert [name for name, path in MODULES.items() if re.search(r"\bmodel: Any\b", path.read_text())] == []
