"""From a model file back to an estimator."""

import os
from typing import Any

from sklearn.base import clone, is_classifier

from gputree.core.docstrings import documented
from gputree.core.links import AVERAGE, EXPONENTIAL, IDENTITY, LOGISTIC, SOFTMAX, SORTED
from gputree.data.outputs import OutputKind
from gputree.estimators import boosting, forest, ranker, survival, tree
from gputree.model.file import damaged, read_model
from gputree.model.fitted import FittedEnsemble

# Each estimator, with the links that its model may have. A single tree has none.
_LINKS: dict[Any, tuple[int | None, ...]] = {
    tree.DecisionTreeClassifier: (None,),
    tree.DecisionTreeRegressor: (None,),
    forest.RandomForestClassifier: (AVERAGE,),
    forest.RandomForestRegressor: (AVERAGE,),
    forest.ExtraTreesClassifier: (AVERAGE,),
    forest.ExtraTreesRegressor: (AVERAGE,),
    boosting.GradientBoostingClassifier: (SOFTMAX, LOGISTIC),
    boosting.GradientBoostingRegressor: (IDENTITY, EXPONENTIAL, SORTED),
    ranker.GradientBoostingRanker: (IDENTITY,),
    survival.GradientBoostingSurvival: (IDENTITY,),
}
_LINKS_OF_OUTPUTS: dict[Any, tuple[int | None, ...]] = {
    None: (None, AVERAGE, IDENTITY, EXPONENTIAL, SOFTMAX),
    OutputKind.TARGETS: (IDENTITY, EXPONENTIAL),
    OutputKind.LABELS: (LOGISTIC,),
    OutputKind.QUANTILES: (SORTED, IDENTITY),  # a list of one needs no sorting
}
_ESTIMATORS = {estimator._kind: estimator for estimator in _LINKS}


@documented
def load(path: str | os.PathLike[str]) -> Any:
    """Open a model that `save` or `gputree train` wrote. The file holds no code.

    Parameters
    ----------
    path : str or path
        The file. One that is damaged, or from a newer format, raises ValueError.

    Returns
    -------
    estimator
        The fitted model, with its parameters.

    Examples
    --------
    >>> import gputree
    >>> import pandas as pd
    >>> X = pd.DataFrame({"age": [22, 25, 47, 61], "town": ["Ulm", "Bonn", "Ulm", "Bonn"]})
    >>> y = ["left", "left", "stayed", "stayed"]
    >>> model = gputree.DecisionTreeClassifier().fit(X, y)
    >>> model.save("churn.gtree")
    >>> gputree.load("churn.gtree").fingerprint() == model.fingerprint()
    True
    """
    kind, parameters, model = read_model(path)
    if kind not in _ESTIMATORS:
        raise damaged(path, f"it holds an unknown kind of model, {kind!r}")
    estimator, link = _ESTIMATORS[kind](), model.ensemble.link if isinstance(model, FittedEnsemble) else None
    has_parts = model.classes is not None, getattr(model, "hazard", None) is not None
    needs_classes = is_classifier(estimator) and link != LOGISTIC
    needs_parts = needs_classes, isinstance(estimator, survival.GradientBoostingSurvival)
    of_outputs = _LINKS_OF_OUTPUTS[model.schema.outputs and model.schema.outputs.kind]
    if has_parts != needs_parts or link not in _LINKS[type(estimator)] or link not in of_outputs:
        raise damaged(path, "its contents do not match its kind of model")
    try:
        estimator.set_params(**parameters)._check_parameters()
        if isinstance(model, FittedEnsemble):
            clone(estimator).set_params(**model.chosen)._check_parameters()
    except ValueError as error:
        raise damaged(path, str(error).rstrip(".")) from error
    return estimator._adopt(model)
