"""What XGBoost, LightGBM and scikit-learn call our parameters, for the error that their names get."""

import inspect
from collections.abc import Callable, Collection
from functools import wraps
from typing import Any, TypeVar, cast

from sklearn.base import BaseEstimator

Method = TypeVar("Method", bound=Callable[..., Any])

THEIR_NAMES = {
    "n_estimators": "max_iter num_boost_round num_iterations num_round",
    "learning_rate": "eta",
    "loss": "objective",
    "quantile": "alpha quantile_alpha",
    "huber_delta": "huber_slope",
    "tweedie_power": "tweedie_variance_power",
    "max_leaf_nodes": "num_leaves max_leaves",
    "min_samples_leaf": "min_child_samples min_data_in_leaf min_child_weight min_sum_hessian_in_leaf",
    "l1_regularization": "reg_alpha lambda_l1",
    "l2_regularization": "reg_lambda lambda_l2",
    "min_split_gain": "gamma min_gain_to_split min_split_loss",
    "subsample": "bagging_fraction",
    "max_features": "colsample_bynode colsample_bylevel feature_fraction_bynode",
    "max_features_per_tree": "colsample_bytree feature_fraction",
    "top": "eval_at ndcg_eval_at",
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
    "X_val": "eval_set eval_X",
    "y_val": "eval_y",
    "sample_weight_val": "eval_sample_weight sample_weight_eval_set",
    "offset": "base_margin init_score",
    "offset_val": "base_margin_eval_set eval_init_score",
    "groups": "group qid group_id",
    "groups_val": "eval_group eval_qid",
    "callback": "callbacks monitor",
}
_OUR_NAMES = {theirs: ours for ours, names in THEIR_NAMES.items() for theirs in names.split()}

# Where the same value would give another model, or none.
DIFFERENCES = {
    "min_child_weight min_sum_hessian_in_leaf": (
        "It counts rows, not hessians, so the same number is the same limit only for the squared error "
        "without weights. For classes, a hessian sum of 1 takes 4 rows or more."
    ),
    "colsample_bytree feature_fraction colsample_bynode feature_fraction_bynode": (
        "Give the share as a float, since a whole number counts columns."
    ),
    "colsample_bylevel": "It draws for each node, not for each level. Give the share as a float.",
    "objective": "Its values are scikit-learn's, such as 'squared_error'. Mostly it can be left out.",
    "alpha": "If it meant the L1 penalty, pass 'l1_regularization'; if Huber's threshold, 'huber_delta'.",
    "huber_slope": "The loss is Huber's own, not the smooth variant.",
    "max_leaves": "None, not 0, means no limit.",
    "bagging_fraction": "Every tree then draws its rows anew.",
    "enable_categorical": "It lists further columns, since text and category types are categories already.",
    "scale_pos_weight": "It takes a dict, such as {0: 1, 1: weight}.",
    "is_unbalance": "Its value is then 'balanced'.",
    "early_stopping_rounds early_stopping_round": "Set early_stopping=True too.",
    "eval_metric metric": "It takes one scikit-learn scorer or its name, such as 'roc_auc'.",
    "xgb_model init_model": "It is True or False, on a fitted gputree model, and n_estimators is the total.",
    "device device_type tree_method": "It is 'auto', 'cuda' or 'cpu', and every back end uses histograms.",
    "verbosity": "It shows a progress bar if it is above 0.",
    "eval_set": "It takes one table, with its targets as 'y_val'.",
    "base_margin init_score": "A fitted constant is added to it, and predictions need it too.",
    "group eval_group": "It takes a label for each row: np.repeat(np.arange(len(sizes)), sizes).",
    "eval_at ndcg_eval_at": "It is one number.",
    "callbacks monitor": "It is one function, called as callback(number, scores).",
}
_DIFFERENCE_OF = {theirs: words for names, words in DIFFERENCES.items() for theirs in names.split()}


def naming_ours(method: Method) -> Method:
    """For `__init__` and `fit`."""
    own_keywords = inspect.signature(method).parameters

    @wraps(method)
    def checked(model: BaseEstimator, *arguments: Any, **keywords: Any) -> Any:
        check_not_foreign(model, method.__name__, keywords, own_keywords, TypeError)
        return method(model, *arguments, **keywords)

    return cast(Method, checked)


def check_not_foreign(
    model: BaseEstimator,
    method: str,
    keywords: Collection[str],
    known: Collection[str],
    error: type[Exception],
) -> None:
    """If any unknown keyword has a counterpart, one error names them all. Otherwise the usual one serves."""
    hints = {name: _hint(model, name) for name in keywords if name.partition("__")[0] not in known}
    if any(hints.values()):
        lines = [
            f"\n  {name!r}: {hint or 'this estimator has nothing like it.'}" for name, hint in hints.items()
        ]
        raise error(
            f"{type(model).__name__}.{method}() got "
            f"{'unexpected keyword arguments' if len(lines) > 1 else 'an unexpected keyword argument'}:"
            + "".join(lines)
        )


def _hint(model: BaseEstimator, keyword: str) -> str | None:
    ours = _OUR_NAMES.get(keyword, keyword)
    if keyword == "alpha" and ours not in model.__dataclass_fields__:  # a classifier has no quantile
        ours, keyword = "l1_regularization", "reg_alpha"
    is_of_fit = ours in inspect.signature(model.fit).parameters
    if not is_of_fit and ours not in model.__dataclass_fields__:
        return None
    if ours in ("loss", "scoring") and model.__dataclass_fields__["loss"].default in ("ndcg", "cox"):
        return "leave it out, since this estimator learns and validates by its own loss."
    taker = "fit" if is_of_fit else "the constructor"
    return f"pass {ours!r} to {taker}. {_DIFFERENCE_OF.get(keyword, '')}".rstrip()
