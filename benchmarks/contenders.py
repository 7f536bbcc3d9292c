"""How each library is set up. A booster grows a single tree as one round with learning rate 1."""

from collections.abc import Callable
from importlib.util import find_spec
from typing import Any, NamedTuple

from benchmarks.workloads import Workload


class Contender(NamedTuple):
    module: str
    # Takes the workload, the number of threads and "cpu" or "cuda"; None if the library has no such model.
    make: Callable[[Workload, int, str], Any]
    text_as: str | None  # how it needs text columns: "categories" or "codes"

    @property
    def is_installed(self) -> bool:
        return find_spec(self.module) is not None


class TextEncoded:
    """A peer with the encoding of text columns that it needs, which counts as part of its fit."""

    def __init__(self, model: Any, text_as: str) -> None:
        self._model, self._text_as = model, text_as

    def fit(self, frame: Any, y: Any, **more: Any) -> None:
        encoded = frame.astype(dict.fromkeys(frame.select_dtypes(exclude=["number", "datetime"]), "category"))
        self._levels = {name: encoded[name].cat.categories for name in encoded.select_dtypes("category")}
        self._model.fit(self._final(encoded), y, **more)

    def predict(self, frame: Any) -> Any:
        known = {
            name: frame[name].astype("category").cat.set_categories(levels)
            for name, levels in self._levels.items()
        }
        return self._model.predict(self._final(frame.assign(**known)))

    def _final(self, frame: Any) -> Any:
        if self._text_as == "categories":
            return frame
        return frame.assign(**{name: frame[name].cat.codes for name in self._levels}).to_numpy("float32")


def _gputree(workload: Workload, n_threads: int, device: str) -> Any:
    import gputree

    settings = {"max_depth": workload.max_depth, "n_jobs": n_threads, "backend": device}
    if workload.model == "tree":
        return (gputree.DecisionTreeClassifier if workload.n_classes else gputree.DecisionTreeRegressor)(
            **settings
        )
    model = (
        gputree.RandomForestClassifier if workload.model == "forest" else gputree.GradientBoostingClassifier
    )
    return model(n_estimators=workload.n_trees, random_state=0, **settings)


def _scikit_learn(workload: Workload, n_threads: int, device: str) -> Any:
    from sklearn import ensemble, tree

    settings = {"max_depth": workload.max_depth, "random_state": 0}
    if workload.model == "forest":
        return ensemble.RandomForestClassifier(workload.n_trees, n_jobs=n_threads, **settings)
    if workload.model == "boosting":
        return ensemble.HistGradientBoostingClassifier(
            max_iter=workload.n_trees,
            max_leaf_nodes=None,
            l2_regularization=1,
            early_stopping=False,
            **settings,
        )
    return (tree.DecisionTreeClassifier if workload.n_classes else tree.DecisionTreeRegressor)(**settings)


def _onedal(workload: Workload, n_threads: int, device: str) -> Any:
    from sklearnex import ensemble

    if workload.model == "boosting":
        return None
    settings = {"max_features": None, "bootstrap": False} if workload.model == "tree" else {}
    model = ensemble.RandomForestClassifier if workload.n_classes else ensemble.RandomForestRegressor
    return model(workload.n_trees, max_depth=workload.max_depth, n_jobs=n_threads, random_state=0, **settings)


def _xgboost(workload: Workload, n_threads: int, device: str) -> Any:
    import xgboost

    if workload.max_depth is None:
        return None
    settings = {"max_depth": workload.max_depth, "n_jobs": n_threads, "device": device, "tree_method": "hist"}
    if workload.model == "boosting":
        return xgboost.XGBClassifier(
            n_estimators=workload.n_trees, learning_rate=0.1, enable_categorical=True, **settings
        )
    model = xgboost.XGBRegressor if workload.n_classes <= 2 else xgboost.XGBClassifier
    return model(n_estimators=1, learning_rate=1, reg_lambda=0, enable_categorical=True, **settings)


def _lightgbm(workload: Workload, n_threads: int, device: str) -> Any:
    import lightgbm

    if workload.max_depth is None:
        return None
    settings = {"max_depth": workload.max_depth, "num_leaves": 2**workload.max_depth, "n_jobs": n_threads}
    if workload.model == "boosting":
        return lightgbm.LGBMClassifier(n_estimators=workload.n_trees, reg_lambda=1, verbose=-1, **settings)
    model = lightgbm.LGBMRegressor if workload.n_classes <= 2 else lightgbm.LGBMClassifier
    return model(
        n_estimators=1, learning_rate=1, min_child_samples=1, force_col_wise=True, verbose=-1, **settings
    )


def _bonsai(workload: Workload, n_threads: int, device: str) -> Any:
    import bonsai

    if workload.max_depth is None:
        return None
    settings = {"max_depth": workload.max_depth, "max_leaves": 2**workload.max_depth, "n_threads": n_threads}
    is_boosting = workload.model == "boosting"
    model = bonsai.BonsaiClassifier if is_boosting or workload.n_classes > 2 else bonsai.BonsaiRegressor
    rate = 0.1 if is_boosting else 1
    return model(n_iters=workload.n_trees, learning_rate=rate, grower="depthwise", device=device, **settings)


CONTENDERS = {
    "gputree": Contender("gputree", _gputree, None),
    "bonsai": Contender("bonsai", _bonsai, "codes"),
    "LightGBM": Contender("lightgbm", _lightgbm, "categories"),
    "XGBoost": Contender("xgboost", _xgboost, "categories"),
    "oneDAL": Contender("sklearnex", _onedal, "codes"),
    "scikit-learn": Contender("sklearn", _scikit_learn, "codes"),
}
