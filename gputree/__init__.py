"""Decision trees for large tables, on a GPU or CPU, with the same model on both."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gputree.estimators.saving import load
    from gputree.estimators.tree import DecisionTreeClassifier, DecisionTreeRegressor
    from gputree.explain.text import export_text

__version__ = "0.1.0"
__all__ = ["DecisionTreeClassifier", "DecisionTreeRegressor", "export_text", "load"]

# Imported on first use: scikit-learn takes a second, which `gputree --help` should not pay.
_HOMES = {
    "DecisionTreeClassifier": "gputree.estimators.tree",
    "DecisionTreeRegressor": "gputree.estimators.tree",
    "export_text": "gputree.explain.text",
    "load": "gputree.estimators.saving",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'gputree' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
