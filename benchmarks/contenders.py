"""How each library is set up. A booster grows a single tree as one round with learning rate 1."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NamedTuple

import pandas as pd

from benchmarks.workloads import INTERACTIONS, SHAP, Workload


class Contender(NamedTuple):
    module: str
    # Takes the workload, the number of threads and "cpu" or "cuda"; None if the library has no such model.
    make: Callable[[Workload, int, str], Any]
    text_as: str | None  # how it needs text columns: "categories", "codes" or "strings"
    watching: Callable[[Any, Any], dict[str, Any]] | None = None  # `fit`'s arguments for validation rows
    explainers: dict[str, Callable[[Any, Any], Any]] = {}  # by task; each takes the model and the rows

    @property
    def is_installed(self) -> bool:
        return find_spec(self.module) is not None

    def model_for(self, workload: Workload, X: Any, n_threads: int, device: str) -> Any:
        lacking = {SHAP, INTERACTIONS}.intersection(workload.tasks) - self.explainers.keys()
        if (workload.is_watched and not self.watching) or lacking:
            return None
        model = self.make(workload, n_threads, device)
        if model is None or not self.text_as or not hasattr(X, "columns"):
            return model
        return TextAsStrings(model) if self.text_as == "strings" else TextEncoded(model, self.text_as)


class TextAsStrings:
    """CatBoost takes text as it is, but for gaps, and one row as a list."""

    def __init__(self, model: Any) -> None:
        self._model = model

    def fit(self, frame: Any, y: Any) -> None:
        self._fills = dict.fromkeys(frame.select_dtypes(exclude=["number", "datetime"]), "")
        self._model.fit(frame.fillna(self._fills), y, cat_features=list(self._fills))

    def predict(self, rows: Any) -> Any:
        return self._model.predict(
            list(rows.values()) if isinstance(rows, dict) else rows.fillna(self._fills)
        )


class TextEncoded:
    """A peer with the encoding of text columns that it needs, which counts as part of its fit."""

    def __init__(self, model: Any, text_as: str) -> None:
        self._model, self._text_as = model, text_as

    def fit(self, frame: Any, y: Any, **more: Any) -> None:
        encoded = frame.astype(dict.fromkeys(frame.select_dtypes(exclude=["number", "datetime"]), "category"))
        self._levels = {name: encoded[name].cat.categories for name in encoded.select_dtypes("category")}
        self._model.fit(self._final(encoded), y, **more)

    def predict(self, frame: Any) -> Any:
        frame = pd.DataFrame([frame]) if isinstance(frame, dict) else frame
        known = {
            name: frame[name].astype("category").cat.set_categories(levels)
            for name, levels in self._levels.items()
        }
        return self._model.predict(self._final(frame.assign(**known)))

    def _final(self, frame: Any) -> Any:
        if self._text_as == "categories":
            return frame
        return frame.assign(**{name: frame[name].cat.codes for name in self._levels}).to_numpy("float32")


def _task(workload: Workload) -> str:
    return "Classifier" if workload.n_classes else "Regressor"


def _boosted_task(workload: Workload) -> str:
    """A single tree for two classes is a regression on 0 and 1."""
    return "Regressor" if workload.model == "tree" and workload.n_classes == 2 else _task(workload)


def _is_for_boosters(workload: Workload) -> bool:
    return workload.model == "boosting" or (workload.model == "tree" and workload.max_depth is not None)


def _gputree(workload: Workload, n_threads: int, device: str) -> Any:
    import gputree

    settings: dict[str, Any] = {"n_jobs": n_threads, "backend": device}
    if workload.is_automatic:
        return getattr(gputree, f"GradientBoosting{_task(workload)}")(random_state=0, **settings)
    settings["max_depth"] = workload.max_depth
    if workload.model == "tree":
        return getattr(gputree, f"DecisionTree{_task(workload)}")(**settings)
    settings |= {"n_estimators": workload.n_trees, "random_state": 0}
    if workload.model == "forest":
        return getattr(gputree, f"RandomForest{_task(workload)}")(**settings)
    settings |= {"max_leaf_nodes": workload.max_leaves, "subsample": workload.subsample}
    settings |= {"loss": "absolute_error"} if workload.is_absolute else {}
    settings |= {"scoring": "roc_auc"} if workload.watches_auc else {}
    return getattr(gputree, f"GradientBoosting{_task(workload)}")(**settings)


def _scikit_learn(workload: Workload, n_threads: int, device: str) -> Any:
    from sklearn import ensemble, tree

    settings: dict[str, Any] = {"max_depth": workload.max_depth, "random_state": 0}
    if workload.model == "tree":
        return getattr(tree, f"DecisionTree{_task(workload)}")(**settings)
    if workload.model == "forest":
        return getattr(ensemble, f"RandomForest{_task(workload)}")(
            workload.n_trees, n_jobs=n_threads, **settings
        )
    if workload.subsample < 1:
        return None
    return getattr(ensemble, f"HistGradientBoosting{_task(workload)}")(
        max_iter=workload.n_trees,
        max_leaf_nodes=workload.max_leaves,
        l2_regularization=1,
        early_stopping=False,
        **settings,
    )


def _onedal(workload: Workload, n_threads: int, device: str) -> Any:
    from sklearnex import ensemble

    if workload.model == "boosting":
        return None
    settings = {"max_features": None, "bootstrap": False} if workload.model == "tree" else {}
    model = getattr(ensemble, f"RandomForest{_task(workload)}")
    return model(workload.n_trees, max_depth=workload.max_depth, n_jobs=n_threads, random_state=0, **settings)


def _xgboost(workload: Workload, n_threads: int, device: str) -> Any:
    import xgboost

    if not _is_for_boosters(workload):
        return None
    settings: dict[str, Any] = {"max_depth": workload.max_depth or 0, "n_jobs": n_threads, "device": device}
    settings |= (
        {"learning_rate": 0.1} if workload.model == "boosting" else {"learning_rate": 1, "reg_lambda": 0}
    )
    settings |= {"max_leaves": workload.max_leaves, "grow_policy": "lossguide"} if workload.max_leaves else {}
    settings |= {"objective": "reg:absoluteerror"} if workload.is_absolute else {}
    settings |= {"eval_metric": "auc"} if workload.watches_auc else {}
    model = getattr(xgboost, f"XGB{_boosted_task(workload)}")
    return model(
        n_estimators=workload.n_trees, subsample=workload.subsample, enable_categorical=True, **settings
    )


def _lightgbm(workload: Workload, n_threads: int, device: str) -> Any:
    import lightgbm

    if not _is_for_boosters(workload):
        return None
    settings: dict[str, Any] = {"max_depth": workload.max_depth or -1, "n_jobs": n_threads, "verbose": -1}
    settings["num_leaves"] = workload.max_leaves or 2 ** settings["max_depth"]
    if workload.model == "boosting":
        settings |= {"reg_lambda": 1, "subsample": workload.subsample, "subsample_freq": 1}
    else:
        settings |= {"learning_rate": 1, "min_child_samples": 1, "force_col_wise": True}
    settings |= {"objective": "l1"} if workload.is_absolute else {}
    settings |= {"metric": "auc"} if workload.watches_auc else {}
    return getattr(lightgbm, f"LGBM{_boosted_task(workload)}")(n_estimators=workload.n_trees, **settings)


def _catboost(workload: Workload, n_threads: int, device: str) -> Any:
    """Its trees are symmetric, except under a leaf budget."""
    import catboost

    if workload.model != "boosting":
        return None
    model = partial(
        getattr(catboost, f"CatBoost{_task(workload)}"),
        task_type="GPU" if device == "cuda" else "CPU",
        thread_count=n_threads,
        silent=True,
        allow_writing_files=False,
    )
    if workload.is_automatic:
        return model()
    settings: dict[str, Any] = {
        "depth": workload.max_depth or 16,
        "learning_rate": 0.1,
        "bootstrap_type": "No",
    }
    settings |= {"max_leaves": workload.max_leaves, "grow_policy": "Lossguide"} if workload.max_leaves else {}
    settings |= (
        {"bootstrap_type": "Bernoulli", "subsample": workload.subsample} if workload.subsample < 1 else {}
    )
    settings |= {"loss_function": "MAE"} if workload.is_absolute else {}
    settings |= {"eval_metric": "AUC", "use_best_model": False} if workload.watches_auc else {}
    return model(workload.n_trees, **settings)


def _bonsai(workload: Workload, n_threads: int, device: str) -> Any:
    import bonsai

    if not _is_for_boosters(workload):
        return None
    settings: dict[str, Any] = {
        "max_depth": workload.max_depth or workload.max_leaves,
        "n_threads": n_threads,
    }
    settings["max_leaves"] = workload.max_leaves or 2 ** settings["max_depth"]
    settings["grower"] = "leafwise" if workload.max_leaves else "depthwise"
    settings["learning_rate"] = 0.1 if workload.model == "boosting" else 1
    settings |= {"subsample": workload.subsample} if workload.subsample < 1 else {}
    settings |= {"objective": "mae"} if workload.is_absolute else {}
    return getattr(bonsai, f"Bonsai{_boosted_task(workload)}")(workload.n_trees, device=device, **settings)


def _explain_xgboost(model: Any, X: Any, **wanted: bool) -> Any:
    return model.get_booster().predict(import_module("xgboost").DMatrix(X), **wanted)


def _explain_catboost(model: Any, X: Any, kind: str) -> Any:
    return model.get_feature_importance(import_module("catboost").Pool(X), type=kind)


CONTENDERS = {
    "gputree": Contender(
        "gputree",
        _gputree,
        None,
        lambda X, y: {"X_val": X, "y_val": y},
        {
            SHAP: lambda model, X: import_module("gputree").shap_values(model, X),
            INTERACTIONS: lambda model, X: import_module("gputree").shap_interaction_values(model, X),
        },
    ),
    "bonsai": Contender("bonsai", _bonsai, "codes"),
    "LightGBM": Contender(
        "lightgbm",
        _lightgbm,
        "categories",
        lambda X, y: {"eval_set": [(X, y)]},
        {SHAP: lambda model, X: model.predict(X, pred_contrib=True)},
    ),
    "XGBoost": Contender(
        "xgboost",
        _xgboost,
        "categories",
        lambda X, y: {"eval_set": [(X, y)], "verbose": False},
        {
            SHAP: partial(_explain_xgboost, pred_contribs=True),
            INTERACTIONS: partial(_explain_xgboost, pred_interactions=True),
        },
    ),
    "CatBoost": Contender(
        "catboost",
        _catboost,
        "strings",
        lambda X, y: {"eval_set": (X, y)},
        {
            SHAP: partial(_explain_catboost, kind="ShapValues"),
            INTERACTIONS: partial(_explain_catboost, kind="ShapInteractionValues"),
        },
    ),
    "oneDAL": Contender("sklearnex", _onedal, "codes"),
    "scikit-learn": Contender("sklearn", _scikit_learn, "codes"),
}
