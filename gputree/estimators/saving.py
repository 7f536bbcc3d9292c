"""From a model file back to an estimator."""

import os

from sklearn.base import is_classifier

from gputree.estimators.parameters import check_parameters
from gputree.estimators.tree import DecisionTreeClassifier, DecisionTreeRegressor
from gputree.model.file import damaged, read_model

_ESTIMATORS = {estimator._kind: estimator for estimator in (DecisionTreeClassifier, DecisionTreeRegressor)}


def load(path: str | os.PathLike[str]) -> DecisionTreeClassifier | DecisionTreeRegressor:
    """Open a file written by `save`. Raises ValueError if it is damaged or from a newer release."""
    kind, parameters, model = read_model(path)
    if kind not in _ESTIMATORS:
        raise damaged(path, f"it holds an unknown kind of model, {kind!r}")
    estimator = _ESTIMATORS[kind]()
    if is_classifier(estimator) != (model.classes is not None):
        raise damaged(path, "its classes do not match its kind of model")
    try:
        check_parameters(estimator.set_params(**parameters).get_params(), estimator._criteria)
    except ValueError as error:
        raise damaged(path, str(error).rstrip(".")) from error
    return estimator._adopt(model)
