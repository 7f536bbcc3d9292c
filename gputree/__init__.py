"""Decision trees, forests and boosting for large tables, on a GPU or CPU, with the same model on both.

Train
    DecisionTreeClassifier, RandomForestClassifier, ExtraTreesClassifier, GradientBoostingClassifier, and a
    Regressor of each. They take frames as they are, and work in scikit-learn's pipelines and searches.
    GradientBoostingRanker orders each query's rows, and GradientBoostingSurvival takes censored times.
    `scan` reads files, and `load` opens a saved model.
Explain
    export_html, export_rules, export_text, explain_rows, plot_tree, plot_regions, plot_importances,
    export_graphviz, shap_values, shap_interaction_values, shap_explanation, rank_splits
Deploy
    export_sql, export_onnx, to_sklearn

Each has its own `help()`, with an example. In a shell, `gputree --help` lists the commands.
"""

# scikit-learn needs these, and Python cannot import them once the main thread has ended.
import concurrent.futures.process
import concurrent.futures.thread  # noqa: F401
from importlib import import_module
from typing import TYPE_CHECKING, Any

from gputree.core.version import VERSION

if TYPE_CHECKING:
    from gputree.estimators.boosting import GradientBoostingClassifier, GradientBoostingRegressor
    from gputree.estimators.forest import (
        ExtraTreesClassifier,
        ExtraTreesRegressor,
        RandomForestClassifier,
        RandomForestRegressor,
    )
    from gputree.estimators.ranker import GradientBoostingRanker
    from gputree.estimators.root_splits import rank_splits
    from gputree.estimators.saving import load
    from gputree.estimators.survival import GradientBoostingSurvival
    from gputree.estimators.tree import DecisionTreeClassifier, DecisionTreeRegressor
    from gputree.explain.graphviz import export_graphviz
    from gputree.explain.plots import plot_importances, plot_regions
    from gputree.explain.report import export_html
    from gputree.explain.shap import shap_explanation, shap_interaction_values, shap_values
    from gputree.explain.text import explain_rows, export_rules, export_text
    from gputree.explain.tree_picture import plot_tree
    from gputree.export.onnx import export_onnx
    from gputree.export.scikit_learn import to_sklearn
    from gputree.export.sql import export_sql
    from gputree.files.scan import scan

__version__ = VERSION
__all__ = [
    "DecisionTreeClassifier",
    "DecisionTreeRegressor",
    "ExtraTreesClassifier",
    "ExtraTreesRegressor",
    "GradientBoostingClassifier",
    "GradientBoostingRanker",
    "GradientBoostingRegressor",
    "GradientBoostingSurvival",
    "RandomForestClassifier",
    "RandomForestRegressor",
    "explain_rows",
    "export_graphviz",
    "export_html",
    "export_onnx",
    "export_rules",
    "export_sql",
    "export_text",
    "load",
    "plot_importances",
    "plot_regions",
    "plot_tree",
    "rank_splits",
    "scan",
    "shap_explanation",
    "shap_interaction_values",
    "shap_values",
    "to_sklearn",
]

# Imported on first use: scikit-learn takes a second, which `gputree --help` should not pay.
_HOMES = {
    "DecisionTreeClassifier": "gputree.estimators.tree",
    "DecisionTreeRegressor": "gputree.estimators.tree",
    "ExtraTreesClassifier": "gputree.estimators.forest",
    "ExtraTreesRegressor": "gputree.estimators.forest",
    "GradientBoostingClassifier": "gputree.estimators.boosting",
    "GradientBoostingRanker": "gputree.estimators.ranker",
    "GradientBoostingRegressor": "gputree.estimators.boosting",
    "GradientBoostingSurvival": "gputree.estimators.survival",
    "RandomForestClassifier": "gputree.estimators.forest",
    "RandomForestRegressor": "gputree.estimators.forest",
    "explain_rows": "gputree.explain.text",
    "export_graphviz": "gputree.explain.graphviz",
    "export_html": "gputree.explain.report",
    "export_onnx": "gputree.export.onnx",
    "export_rules": "gputree.explain.text",
    "export_sql": "gputree.export.sql",
    "export_text": "gputree.explain.text",
    "load": "gputree.estimators.saving",
    "plot_importances": "gputree.explain.plots",
    "plot_regions": "gputree.explain.plots",
    "plot_tree": "gputree.explain.tree_picture",
    "rank_splits": "gputree.estimators.root_splits",
    "scan": "gputree.files.scan",
    "shap_explanation": "gputree.explain.shap",
    "shap_interaction_values": "gputree.explain.shap",
    "shap_values": "gputree.explain.shap",
    "to_sklearn": "gputree.export.scikit_learn",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'gputree' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
