"""What an export computes: one of our models, also inside scikit-learn's calibration and thresholds."""

from collections.abc import Sequence
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np
import sklearn
from scipy.special import expit, logit
from sklearn.base import BaseEstimator
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.utils.validation import check_is_fitted

from gputree.core.links import AVERAGE
from gputree.core.types import Array
from gputree.data.outputs import Outputs
from gputree.export.trial_rows import trial_rows
from gputree.model.additive import Additive, additive

SKLEARN_RELEASE = tuple(map(int, sklearn.__version__.split(".")[:2]))
# scikit-learn keeps a probability this far from 0 and 1 before it takes the logit.
LOGIT_MARGIN = float(np.finfo(np.float64).eps)
TOLERANCE = 1e-9


class CurveInput(Enum):
    """What a calibration's curves are functions of."""

    SCORES = auto()  # before any link
    PROBABILITIES = auto()
    LOGITS = auto()  # of each class's probability


class Sigmoid(NamedTuple):
    """1 / (1 + exp(slope * score + intercept))"""

    slope: float
    intercept: float

    def at(self, scores: Array) -> Array:
        return expit(-(self.slope * scores + self.intercept))


class Isotonic(NamedTuple):
    """Straight lines between these points, and level beyond them."""

    scores: Array
    probabilities: Array

    @property
    def slopes(self) -> Array:
        """From each point on."""
        return np.append(np.diff(self.probabilities) / np.diff(self.scores), 0.0)

    def at(self, scores: Array) -> Array:
        return np.interp(scores, self.scores, self.probabilities)


class Calibrator(NamedTuple):
    column: int  # of its member's scores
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
    curve_input: CurveInput = CurveInput.SCORES

    @property
    def outputs(self) -> Outputs | None:
        return self.members[0].parts.schema.outputs

    @property
    def is_calibrated(self) -> bool:
        return bool(self.members[0].calibrators)


def deployed(model: BaseEstimator) -> Deployed:
    """A wrapper is read from private attributes, whose meaning may change, so its answers are compared."""
    whole = _unwrapped(model)
    # A fixed threshold may lie around a booster that needs an offset. Only the export can then predict.
    if whole.is_calibrated or (whole.threshold and not whole.members[0].parts.schema.has_offset):
        _check_answers(whole, model)
    return whole


def _unwrapped(model: BaseEstimator) -> Deployed:
    if isinstance(model, FrozenEstimator):
        return _unwrapped(model.estimator)
    if isinstance(model, FixedThresholdClassifier | TunedThresholdClassifierCV):
        return _with_threshold(model)
    if isinstance(model, CalibratedClassifierCV):
        check_is_fitted(model)
        folds = model.calibrated_classifiers_
        members = [_calibrated(fold, model.classes_) for fold in folds]
        return Deployed(members, model.classes_, curve_input=_curve_input(folds[0].method))
    parts = additive(model)
    return Deployed([Member(model, parts, [])], parts.model.classes)


def _curve_input(method: str) -> CurveInput:
    if SKLEARN_RELEASE < (1, 10):
        return CurveInput.SCORES
    return CurveInput.LOGITS if method == "sigmoid" else CurveInput.PROBABILITIES


def _calibrated(fold: Any, classes: Array) -> Member:
    if fold.method not in ("sigmoid", "isotonic"):
        raise ValueError(f"A calibration's method must be 'sigmoid' or 'isotonic'; got {fold.method!r}.")
    inner = _unwrapped(fold.estimator)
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


def _with_threshold(model: BaseEstimator) -> Deployed:
    if isinstance(model, TunedThresholdClassifierCV):
        check_is_fitted(model)
        # scikit-learn keeps the positive class only in its scorer.
        value, positive = model.best_threshold_, model._curve_scorer._get_pos_label()
    else:
        value, positive = model.threshold, model.pos_label
    estimator = getattr(model, "estimator_", model.estimator)
    inner, is_on_scores = _unwrapped(estimator), model.response_method == "decision_function"
    if inner.classes is None or len(inner.classes) != 2:
        raise ValueError("A threshold needs a classifier of two classes.")
    if is_on_scores and not hasattr(estimator, "decision_function"):
        raise ValueError("response_method='decision_function' needs boosting without calibration.")
    if value == "auto":
        value = 0.0 if is_on_scores else 0.5
    label = 1 if positive is None else inner.classes.tolist().index(positive)
    return inner._replace(threshold=Threshold(float(value), label, is_on_scores))


def _check_answers(whole: Deployed, wrapper: Any) -> None:
    assert whole.classes is not None
    rows = trial_rows([member.parts for member in whole.members])
    estimator = whole.members[0].estimator
    if whole.is_calibrated:
        shares = np.mean([_calibrated_shares(whole, member, rows) for member in whole.members], axis=0)
    else:
        shares = estimator.predict_proba(rows)
    winners, margin = shares.argmax(axis=1), np.ptp(np.sort(shares)[:, -2:], axis=1)
    if threshold := whole.threshold:
        measure = shares[:, threshold.label]
        if threshold.is_on_scores:
            measure = estimator.decision_function(rows) * (2 * threshold.label - 1)
        winners = np.where(measure >= threshold.value, threshold.label, 1 - threshold.label)
        margin = np.abs(measure - threshold.value)
    gap = np.abs(wrapper.predict_proba(rows) - shares).max()
    if not gap <= TOLERANCE:
        difference = f"probabilities that differ by up to {gap:.2g}"
    elif (wrapper.predict(rows) != whole.classes[winners])[margin > TOLERANCE].any():
        difference = "other classes"
    else:
        return
    raise ValueError(
        f"The export would not equal this {type(wrapper).__name__} of scikit-learn {sklearn.__version__}, "
        f"which predicts {difference}. Export the gputree model inside it, or fit scikit-learn's own "
        "wrapper in a release from 1.6 to 1.10."
    )


def _calibrated_shares(whole: Deployed, member: Member, rows: Any) -> Array:
    """What the exports compute for one fold."""
    assert whole.classes is not None
    n_classes = len(whole.classes)
    if whole.curve_input == CurveInput.SCORES and member.parts.link != AVERAGE:
        given = member.estimator.decision_function(rows)
        given = given if given.ndim == 2 else np.column_stack([np.zeros_like(given), given])
    else:
        given = member.estimator.predict_proba(rows)
    if whole.curve_input == CurveInput.LOGITS:
        given = logit(given.clip(LOGIT_MARGIN, 1 - LOGIT_MARGIN))
    shares = np.zeros((len(given), n_classes))
    for column, label, curve in member.calibrators:
        shares[:, label] = curve.at(given[:, column])
    if n_classes == 2:
        shares[:, 0] = 1 - shares[:, 1]
    total = shares.sum(axis=1, keepdims=True)
    return np.divide(shares, total, out=np.full_like(shares, 1 / n_classes), where=total != 0)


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
            raise ValueError(
                "The model was fitted with an offset. Name its column with offset=, "
                "or export model.without_offset() to predict with an offset of 0."
            )
        return []
    if parts.link == AVERAGE:
        raise ValueError("Only boosting takes an offset.")
    names, n_wanted = [offset] if isinstance(offset, str) else list(offset), parts.n_learned_scores
    if len(names) == 1 and parts.schema.outputs:
        return names * n_wanted
    if len(names) != n_wanted:
        raise ValueError(f"offset must name {n_wanted} columns, one for each score; got {len(names)}.")
    return names
