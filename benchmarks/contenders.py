"""How each library is made to grow one tree. A booster does so as one round with learning rate 1."""

from collections.abc import Callable
from importlib.util import find_spec
from typing import Any, NamedTuple

from benchmarks.workloads import Workload


class Contender(NamedTuple):
    module: str
    # Takes the workload, the number of threads and "cpu" or "cuda"; None if the library has no such model.
    make: Callable[[Workload, int, str], Any]

    @property
    def is_installed(self) -> bool:
        return find_spec(self.module) is not None


def _gputree(workload: Workload, n_threads: int, device: str) -> Any:
    from gputree import DecisionTreeClassifier

    return DecisionTreeClassifier(max_depth=workload.max_depth, n_jobs=n_threads, backend=device)


def _scikit_learn(workload: Workload, n_threads: int, device: str) -> Any:
    from sklearn.tree import DecisionTreeClassifier

    return DecisionTreeClassifier(max_depth=workload.max_depth, random_state=0)


def _onedal(workload: Workload, n_threads: int, device: str) -> Any:
    from sklearnex.ensemble import RandomForestClassifier

    return RandomForestClassifier(
        1, max_depth=workload.max_depth, max_features=None, bootstrap=False, n_jobs=n_threads, random_state=0
    )


def _xgboost(workload: Workload, n_threads: int, device: str) -> Any:
    import xgboost

    if workload.max_depth is None:
        return None
    settings = {"max_depth": workload.max_depth, "n_jobs": n_threads, "device": device, "tree_method": "hist"}
    model = xgboost.XGBRegressor if workload.n_classes == 2 else xgboost.XGBClassifier
    return model(n_estimators=1, learning_rate=1, reg_lambda=0, **settings)


def _lightgbm(workload: Workload, n_threads: int, device: str) -> Any:
    import lightgbm

    if workload.max_depth is None:
        return None
    settings = {"max_depth": workload.max_depth, "num_leaves": 2**workload.max_depth, "n_jobs": n_threads}
    model = lightgbm.LGBMRegressor if workload.n_classes == 2 else lightgbm.LGBMClassifier
    return model(
        n_estimators=1, learning_rate=1, min_child_samples=1, force_col_wise=True, verbose=-1, **settings
    )


def _bonsai(workload: Workload, n_threads: int, device: str) -> Any:
    import bonsai

    if workload.max_depth is None:
        return None
    settings = {"max_depth": workload.max_depth, "max_leaves": 2**workload.max_depth, "n_threads": n_threads}
    model = bonsai.BonsaiRegressor if workload.n_classes == 2 else bonsai.BonsaiClassifier
    return model(n_iters=1, learning_rate=1, grower="depthwise", device=device, **settings)


CONTENDERS = {
    "gputree": Contender("gputree", _gputree),
    "bonsai": Contender("bonsai", _bonsai),
    "LightGBM": Contender("lightgbm", _lightgbm),
    "XGBoost": Contender("xgboost", _xgboost),
    "oneDAL": Contender("sklearnex", _onedal),
    "scikit-learn": Contender("sklearn", _scikit_learn),
}
