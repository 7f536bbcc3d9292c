"""What a fit of several targets, labels or quantiles needs: its outputs, its loss and its first scores."""

from statistics import fmean
from typing import Any

import numpy as np
from sklearn.metrics import accuracy_score, d2_pinball_score, r2_score

from gputree.backends.local import on_host
from gputree.core.criteria import log2
from gputree.core.links import LOG2_E, LOGISTIC, SORTED
from gputree.core.losses import Huber, Loss, Quantile
from gputree.core.several_losses import SeveralLosses, spread_of
from gputree.core.threads import map_on_threads
from gputree.core.types import Array
from gputree.data.inputs import is_device_array
from gputree.data.names import listing
from gputree.data.outcomes import HostOutcomes
from gputree.data.outputs import OutputKind, Outputs
from gputree.data.target_columns import known_targets, learn_columns
from gputree.estimators.objectives import baseline_of
from gputree.estimators.parameters import AUTO
from gputree.estimators.training import Binned, Examples
from gputree.estimators.units import auto_huber_delta
from gputree.model.fitted import FittedEnsemble


def learn_outputs(
    y: Any, n_rows: int, parameters: dict[str, Any], has_classes: bool, earlier: FittedEnsemble | None
) -> tuple[Any, Outputs | None]:
    """If there are several, `y` is read on the host. Otherwise it is left as it is."""
    is_vector = is_device_array(y) and len(y.__cuda_array_interface__["shape"]) == 1
    y, outputs = (None if is_vector else learn_columns(on_host(y), n_rows, has_classes)) or (y, None)
    if np.ndim(quantiles := parameters.get("quantile", AUTO)):
        if parameters["loss"] != Quantile.name:
            raise ValueError("A list of quantiles needs loss='quantile'.")
        if outputs:
            raise ValueError("A list of quantiles needs a y of one column. Fit a model for each target.")
        outputs = Outputs.of_quantiles(quantiles)
        y = known_targets(outputs, on_host(y), "y", n_rows)
    n_targets = len(outputs.target_columns) if outputs else 0
    if np.ndim(deltas := parameters.get("huber_delta", AUTO)) and len(deltas) != n_targets:
        raise ValueError(f"huber_delta lists {len(deltas)} numbers, so y must have as many columns.")
    if outputs and len(outputs.names) > 1:
        _check_settings(parameters, outputs.kind)
    if earlier and earlier.schema.outputs != outputs:
        had, has = (
            f"the {own.kind} {listing(own.names)}" if own else "one target"
            for own in (earlier.schema.outputs, outputs)
        )
        raise ValueError(f"warm_start=True needs {had} as the model has them, but got {has}.")
    return y, outputs


def _check_settings(parameters: dict[str, Any], kind: OutputKind) -> None:
    constraints = parameters["monotonic_cst"]
    directions = constraints.values() if isinstance(constraints, dict) else constraints
    is_given = {
        "a loss's function": callable(parameters["loss"]),
        "monotonic_cst": directions is not None and any(directions),
        "class_weight": parameters.get("class_weight") is not None,
        "vector_leaves=False": not parameters.get("vector_leaves", True),
    }
    for setting in filter(is_given.get, is_given):
        raise ValueError(
            f"Several {kind} cannot be fitted with {setting}. Leave it out, or fit a model for each."
        )


def several_losses(
    loss: Loss, parameters: dict[str, Any], n_outputs: int, outcomes: HostOutcomes, offsets: Array | None
) -> SeveralLosses:
    """`loss` is that of the first output."""
    setting = parameters[loss.parameter] if loss.parameter else loss.setting
    if isinstance(loss, Huber) and setting == AUTO:
        setting = [auto_huber_delta(outcomes.column(own), _column(offsets, own)) for own in range(n_outputs)]
    return SeveralLosses([type(loss)(float(own)) for own in np.broadcast_to(setting, n_outputs)])


def baseline_of_outputs(ready: Binned, loss: Loss, examples: Examples, offsets: Array | None) -> Array:
    """Each output's, as a model of it alone would find it."""

    def first_score(output: int) -> float:
        own = examples.outcomes.on_host().column(output)
        if loss.link == LOGISTIC:
            lowest, highest = own.target_range()
            if lowest == highest:  # as if half a row had the other value
                return (2 * highest - 1) * float(log2(2.0 * len(own.y))) / LOG2_E
            own = own.as_two_classes()
        rows = examples._replace(outcomes=own), own.targets(False, False), _column(offsets, output)
        return baseline_of(ready, loss.members[output], *rows)[-1]

    return np.array([first_score(output) for output in range(len(loss.members))])


def scaled_alike(loss: SeveralLosses, baseline: Array, outcomes: HostOutcomes, offsets: Array | None) -> Loss:
    """So that a target counts the same in any unit."""
    if loss.link in (LOGISTIC, SORTED):
        return loss

    def spread(output: int) -> Any:
        scores = baseline[output] if offsets is None else baseline[output] + offsets[:, output]
        return spread_of(loss.members[output], scores, outcomes.column(output).y, outcomes.weights)

    return SeveralLosses(loss.members, map_on_threads(spread, range(len(baseline)), outcomes.n_threads))


def score_of(outputs: Outputs, y: Any, predicted: Array, weights: Any) -> float:
    """The targets' mean R², the share of rows with all labels right, or the quantiles' mean D²."""
    known = known_targets(outputs, y, "y", len(predicted))
    if outputs.kind == OutputKind.TARGETS:
        return float(r2_score(known, predicted, sample_weight=weights))
    if outputs.kind == OutputKind.LABELS:
        return float(accuracy_score(known, predicted == outputs.answers[1], sample_weight=weights))
    quantiles = zip(outputs.names, predicted.T, strict=True)
    return fmean(
        d2_pinball_score(known, own, sample_weight=weights, alpha=float(share)) for share, own in quantiles
    )


def _column(offsets: Array | None, output: int) -> Array | None:
    return None if offsets is None else offsets[:, [output]]
