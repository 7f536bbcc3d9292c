"""What an export computes: one of our models, also inside scikit-learn's calibration and thresholds."""

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.utils.validation import check_is_fitted

from gputree.core.links import AVERAGE
from gputree.core.types import Array
from gputree.data.schema import Feature, Kind
from gputree.model.additive import Additive, additive
from gputree.model.ensemble import trees_per_round


class Sigmoid(NamedTuple):
    """1 / (1 + exp(slope * score + intercept))"""

    slope: float
    intercept: float


class Isotonic(NamedTuple):
    """Straight lines between these points, and level beyond them."""

    scores: Array
    probabilities: Array

    @property
    def slopes(self) -> Array:
        """From each point on."""
        return np.append(np.diff(self.probabilities) / np.diff(self.scores), 0.0)


class Calibrator(NamedTuple):
    column: int  # of its member's scores before any link
    label: int  # the class whose probability it gives
    curve: Sigmoid | Isotonic


class Member(NamedTuple):
    estimator: Any
    parts: Additive
    calibrators: list[Calibrator]


class Threshold(NamedTuple):
    """The class `label` is predicted if its probability, or its log odds, is at least `value`."""

    value: float
    label: int
    is_on_scores: bool


class Deployed(NamedTuple):
    """Calibrated members' probabilities are averaged. Without calibration there is one member."""

    members: list[Member]
    classes: Array | None
    threshold: Threshold | None = None

    @property
    def is_calibrated(self) -> bool:
        return bool(self.members[0].calibrators)


def deployed(model: Any) -> Deployed:
    if isinstance(model, FrozenEstimator):
        return deployed(model.estimator)
    if isinstance(model, FixedThresholdClassifier | TunedThresholdClassifierCV):
        return _with_threshold(model)
    if isinstance(model, CalibratedClassifierCV):
        check_is_fitted(model)
        return Deployed(
            [_calibrated(own, model.classes_) for own in model.calibrated_classifiers_], model.classes_
        )
    parts = additive(model)
    return Deployed([Member(model, parts, [])], parts.model.classes)


def _calibrated(fold: Any, classes: Array) -> Member:
    if fold.method not in ("sigmoid", "isotonic"):
        raise ValueError(f"A calibration's method must be 'sigmoid' or 'isotonic'; got {fold.method!r}.")
    inner = deployed(fold.estimator)
    if inner.is_calibrated or inner.classes is None or len(inner.classes) < min(len(classes), 3):
        raise ValueError(
            "A calibration must be of one gputree classifier, whose every fold has enough classes."
        )
    columns = [1] if len(classes) == 2 else range(len(inner.classes))
    calibrators = [
        Calibrator(column, int(np.searchsorted(classes, inner.classes[column])), _curve(own))
        for column, own in zip(columns, fold.calibrators, strict=True)
    ]
    return inner.members[0]._replace(calibrators=calibrators)


def _curve(calibrator: Any) -> Sigmoid | Isotonic:
    if hasattr(calibrator, "a_"):
        return Sigmoid(float(calibrator.a_), float(calibrator.b_))
    return Isotonic(calibrator.X_thresholds_.astype(float), calibrator.y_thresholds_.astype(float))


def _with_threshold(model: Any) -> Deployed:
    if isinstance(model, TunedThresholdClassifierCV):
        check_is_fitted(model)
        # scikit-learn keeps the positive class only in its scorer.
        value, positive = model.best_threshold_, model._curve_scorer._get_pos_label()
    else:
        value, positive = model.threshold, model.pos_label
    estimator = getattr(model, "estimator_", model.estimator)
    inner, is_on_scores = deployed(estimator), model.response_method == "decision_function"
    if inner.classes is None or len(inner.classes) != 2:
        raise ValueError("A threshold needs a classifier of two classes.")
    if is_on_scores and not hasattr(estimator, "decision_function"):
        raise ValueError("response_method='decision_function' needs boosting without calibration.")
    if value == "auto":
        value = 0.0 if is_on_scores else 0.5
    label = 1 if positive is None else inner.classes.tolist().index(positive)
    return inner._replace(threshold=Threshold(float(value), label, is_on_scores))


def refuse_to_raise_errors(member: Member, target: str) -> None:
    if member.estimator.handle_unknown == "error" and member.parts.schema.is_categorical.any():
        raise ValueError(
            f"{target} cannot refuse an unseen category as handle_unknown='error' asks. "
            "Export the model with handle_unknown='missing'."
        )


def offset_columns(parts: Additive, offset: str | Sequence[str] | None) -> list[str]:
    """The columns that join the last scores. A model from the command line knows its own."""
    offset = parts.schema.offset if offset is None else offset
    if offset is None:
        if parts.schema.has_offset:
            warnings.warn("The model was fitted with an offset. Name its column with offset=.", stacklevel=3)
        return []
    if parts.link == AVERAGE:
        raise ValueError("Only boosting takes an offset.")
    names, n_wanted = (
        [offset] if isinstance(offset, str) else list(offset),
        trees_per_round(len(parts.baseline)),
    )
    if len(names) != n_wanted:
        raise ValueError(f"offset must name {n_wanted} columns, one for each score; got {len(names)}.")
    return names


def markers_of(feature: Feature) -> list[float]:
    """Also as float32 holds them, since a column of that type is widened before it is compared."""
    with np.errstate(over="ignore"):
        rounded = np.array(feature.markers if feature.kind == Kind.NUMBER else (), np.float32)
    return sorted({*feature.markers, *rounded[np.isfinite(rounded)].tolist()})
