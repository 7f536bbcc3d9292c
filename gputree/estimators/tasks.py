"""What all classifiers share, and all regressors: how they read `y`, and how they score."""

from numbers import Real
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.metrics import accuracy_score, r2_score

from gputree.backends.local import on_host
from gputree.core.types import Array
from gputree.data.labels import encode_classes, finite_numbers
from gputree.data.names import listing
from gputree.data.outcomes import HostOutcomes, Outcomes
from gputree.estimators.scans import rows_to_score


class Classifier(ClassifierMixin):
    """How classifiers read `y`, and how they score.

    Parameters
    ----------
    criterion : "gini", "entropy", "log_loss", "gain_ratio", "misclassification", "ks" or "half_sum_squares"
        What scores a split: the fall in Gini impurity, the information gain (under two names), C4.5's gain
        ratio, the fall in errors, the Kolmogorov-Smirnov distance, or a measure that grows Gini's tree.
    class_weight : dict, "balanced" or None
        A factor on the weight of each class's rows. "balanced" gives all classes the same total, so that
        probabilities are no longer the rows' own rates.

    Attributes
    ----------
    classes_ : array of shape (classes,)
        The labels, sorted.
    n_classes_ : int
        Their number.
    """

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The accuracy."""
        X, y, sample_weight, *_ = rows_to_score(self, X, y, sample_weight)
        return float(
            accuracy_score(on_host(y), on_host(self.predict(X)), sample_weight=on_host(sample_weight))
        )

    def predict_log_proba(self, X: Any) -> Array:
        """The logarithm of `predict_proba`, on the host."""
        return log_of(self.predict_proba(X))

    def _encode_target(self, outcomes: HostOutcomes) -> HostOutcomes:
        classes, labels = encode_classes(outcomes.y, outcomes.n_threads)
        return outcomes._replace(y=labels, classes=classes)

    def _class_factors(self, outcomes: Outcomes) -> Array | None:
        if self.class_weight in (None, "balanced_subsample"):
            return None
        return _class_weights(self.class_weight, outcomes)

    def _known_target(self, y: Array, known: Any, name: str = "y") -> Array:
        """Indices into the known classes, and -1 for a class that training never saw."""
        classes, labels = encode_classes(y, name=name)
        index_of = {label: index for index, label in enumerate(known.tolist())}
        indices = np.array([index_of.get(label, -1) for label in classes.tolist()])
        if (indices < 0).all():
            raise ValueError(
                f"{name} holds {listing(classes.tolist())}, "
                f"but the model's classes are {listing(list(index_of))}."
            )
        return indices[labels]


class Regressor(RegressorMixin):
    """How regressors read `y`, and how they score.

    Parameters
    ----------
    criterion : "squared_error"
        A split is scored by the fall in variance.
    """

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """R²."""
        X, y, sample_weight, *_ = rows_to_score(self, X, y, sample_weight)
        return float(r2_score(on_host(y), on_host(self.predict(X)), sample_weight=on_host(sample_weight)))

    def _encode_target(self, outcomes: HostOutcomes) -> HostOutcomes:
        return outcomes._replace(y=self._known_target(outcomes.y, None))

    def _known_target(self, y: Array, known: Any, name: str = "y") -> Array:
        return finite_numbers(y, name)

    def _class_factors(self, outcomes: Outcomes) -> Array | None:
        return None


def log_of(probabilities: Any) -> Array:
    with np.errstate(divide="ignore"):
        return np.log(on_host(probabilities))


def _class_weights(class_weight: dict[Any, float] | str, outcomes: Outcomes) -> Array:
    if isinstance(class_weight, str):
        counts = outcomes.stratum_sizes()
        return counts.sum() / (len(counts) * counts.clip(1))
    names = np.asarray(outcomes.classes).tolist()
    # As in scikit-learn, a class that this sample lacks may have a weight if all the others do.
    if (unknown := [key for key in class_weight if key not in names]) and not set(names) <= set(class_weight):
        raise ValueError(f"class_weight names {listing(unknown)}, but the classes are {listing(names)}.")
    for key, weight in class_weight.items():
        if not (isinstance(weight, Real) and 0 <= float(weight) < np.inf):
            raise ValueError(
                f"class_weight gives {key!r} the weight {weight!r}; it must be finite and not negative."
            )
    return np.array([class_weight.get(name, 1.0) for name in names], np.float64)
