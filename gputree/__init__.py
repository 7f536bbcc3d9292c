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

import lazy_loader

from gputree.core.version import VERSION

__version__ = VERSION
# Names are imported on first use: scikit-learn takes a second, which `gputree --help` should not pay.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
