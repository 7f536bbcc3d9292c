"""What XGBoost, LightGBM and scikit-learn call our parameters, for the error that their names get."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

Method = TypeVar("Method", bound=Callable[..., Any])

THEIR_NAMES = {
    "n_estimators": "max_iter num_boost_round num_iterations num_round",
    "learning_rate": "eta",
    "loss": "objective",
    "quantile": "alpha quantile_alpha",
    "huber_delta": "huber_slope",
    "tweedie_power": "tweedie_variance_power",
    "max_leaf_nodes": "num_leaves max_leaves",
    "min_samples_leaf": "min_child_samples min_data_in_leaf min_child_weight",
    "l1_regularization": "reg_alpha lambda_l1",
    "l2_regularization": "reg_lambda lambda_l2",
    "min_split_gain": "gamma min_gain_to_split min_split_loss",
    "subsample": "bagging_fraction",
    "max_features": "colsample_bynode feature_fraction_bynode",
    "max_features_per_tree": "colsample_bytree feature_fraction",
    "max_bins": "max_bin",
    "categorical_features": "categorical_feature enable_categorical",
    "monotonic_cst": "monotone_constraints",
    "interaction_cst": "interaction_constraints",
    "class_weight": "scale_pos_weight is_unbalance",
    "n_iter_no_change": "early_stopping_rounds early_stopping_round",
    "scoring": "eval_metric metric",
    "warm_start": "xgb_model init_model",
    "backend": "device device_type tree_method",
    "n_jobs": "nthread num_threads",
    "random_state": "seed",
    "verbose": "verbosity",
    # Those of `fit`.
    "X_val": "eval_set",
    "sample_weight_val": "eval_sample_weight sample_weight_eval_set",
    "offset": "base_margin init_score",
    "offset_val": "base_margin_eval_set eval_init_score",
    "callback": "callbacks monitor",
}
_OUR_NAMES = {theirs: ours for ours, names in THEIR_NAMES.items() for theirs in names.split()}


def naming_ours(method: Method) -> Method:
    """For `__init__` and `fit`."""
    own_keywords = inspect.signature(method).parameters

    @wraps(method)
    def checked(model: Any, *arguments: Any, **keywords: Any) -> Any:
        for keyword in keywords.keys() - own_keywords.keys():
            ours = _OUR_NAMES.get(keyword, keyword)
            is_of_fit = ours in inspect.signature(model.fit).parameters
            if is_of_fit or ours in model.__dataclass_fields__:
                taker = "fit" if is_of_fit else "the constructor"
                raise TypeError(
                    f"{type(model).__name__}.{method.__name__}() got an unexpected keyword argument "
                    f"{keyword!r}. In gputree, pass {ours!r} to {taker}."
                )
        return method(model, *arguments, **keywords)

    return cast(Method, checked)
