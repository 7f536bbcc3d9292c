"""From a booster's parameters and examples to its loss, its offsets and its objective."""

import warnings
from typing import Any

import numpy as np

from gputree.backends.local import on_host
from gputree.core.joint_losses import JOINT_LOSSES, JointLoss
from gputree.core.losses import CUSTOM, LOSSES, CustomLoss, LogLoss, Loss, Objective, SquaredError
from gputree.core.targets import Targets
from gputree.core.types import LABEL, Array
from gputree.data.inputs import is_device_array
from gputree.data.labels import as_matrix, check_matrix_shape
from gputree.data.names import listing
from gputree.data.outcomes import Outcomes
from gputree.data.outputs import Outputs
from gputree.estimators.parameters import AUTO
from gputree.estimators.training import Binned, Examples
from gputree.growth.first_scores import best_constants
from gputree.model.ensemble import Ensemble, n_boosted_scores


def tell_idle_settings(parameters: dict[str, Any], is_stopped: bool, is_validated: bool) -> None:
    """Warn of each setting that this fit will not use."""
    needs = {
        kind.parameter: f"without loss={kind.name!r}"
        for kind in LOSSES.values()
        if kind.parameter in parameters
        and kind.name != parameters["loss"]
        and parameters[kind.parameter] not in (kind.default_setting, AUTO)
    }
    if parameters.get("quantile_margin", AUTO) != AUTO and parameters["loss"] != "quantile":
        needs["quantile_margin"] = "without loss='quantile'"
    if parameters["n_iter_no_change"] != AUTO and not is_stopped:
        needs["n_iter_no_change"] = "with early_stopping=False"
    if parameters["scoring"] != "loss" and not is_validated:
        needs["scoring"] = "without early_stopping=True or X_val"
    if callable(parameters["loss"]) and parameters.get("vector_leaves", AUTO) not in (AUTO, False):
        needs["vector_leaves"] = "with a loss's function"
    for name, need in needs.items():
        warnings.warn(f"{name} has no effect {need}.", stacklevel=2)


def resolve_loss(parameters: dict[str, Any], has_classes: bool) -> Loss:
    """A setting of "auto" is the loss's default until the training rows are known. Of a list, the first."""
    chosen = parameters["loss"]
    if callable(chosen):
        return CustomLoss(chosen, LogLoss if has_classes else SquaredError)
    if chosen == CUSTOM:
        raise ValueError(
            "A model file does not hold the loss's function. Pass it again, with set_params(loss=...)."
        )
    kind = (LOSSES | JOINT_LOSSES)[chosen]
    setting = parameters[kind.parameter] if kind.parameter else AUTO
    return kind(kind.default_setting if setting == AUTO else float(np.ravel(setting)[0]))


def resolve_vector_leaves(
    parameters: dict[str, Any], loss: Loss, n_scores: int, earlier: Ensemble | None
) -> bool:
    """Whether a round has one tree for several scores. A warm start keeps the kind of its earlier rounds."""
    had_them = bool(earlier and earlier.has_vector_leaves)
    has_them = n_scores > 1 and bool(parameters["vector_leaves"])
    if earlier and (has_them and not loss.function) != had_them:
        remedy = "vector_leaves=True and loss='log_loss'" if had_them else "vector_leaves=False"
        kind = "vector leaves" if had_them else "a tree for each class"
        raise ValueError(f"The model has {kind}, so warm_start=True needs {remedy}.")
    return has_them and not loss.function


def check_targets(loss: Loss, outcomes: Outcomes, name: str) -> None:
    if outcomes.classes is None and outcomes.target_range()[0] < loss.least_target:
        y, _, rows, *_ = outcomes.on_host()
        lowest = y.reshape(len(y), -1).min(axis=1)
        first = int((lowest < loss.least_target).argmax())
        raise ValueError(
            f"loss={loss.name!r} needs {name} to be {loss.targets_in_words}, but it holds {lowest[first]}, "
            f"first at position {first if rows is None else rows[first]:,}."
        )


def check_learnable(loss: Loss, outcomes: Outcomes, remedy: str = "") -> None:
    if outcomes.classes is not None and len(outcomes.classes) < 2:
        raise ValueError(
            f"Boosting needs two classes or more, but y has one class: {listing(outcomes.classes.tolist())}."
        )
    if loss.least_target == 0 == outcomes.target_range()[1]:
        raise ValueError(f"loss={loss.name!r} needs y to be somewhere above 0 in the training rows.{remedy}")


def read_offsets(
    offset: Any,
    name: str,
    n_rows: int,
    classes: Array | None,
    may_stay_on_device: bool,
    outputs: Outputs | None = None,
) -> Any:
    """None, a checked host array of the shape (rows, columns), or a device array of so many cells."""
    if offset is None:
        return None
    if outputs:
        return _of_outputs(on_host(offset), name, n_rows, outputs.names)
    n_columns = 1 if classes is None else n_boosted_scores(len(classes))
    if n_columns > 1 and classes is not None and hasattr(offset, "columns"):
        offset = _in_class_order(offset, classes)
    if not (may_stay_on_device and is_device_array(offset)):
        return as_matrix(on_host(offset), name, n_rows, n_columns)
    check_matrix_shape(tuple(offset.__cuda_array_interface__["shape"]), name, n_rows, n_columns)
    return offset


def _of_outputs(offset: Any, name: str, n_rows: int, names: tuple[str, ...]) -> Array:
    """One column serves them all."""
    if np.ndim(offset) < 2 or np.shape(offset)[1] == 1:
        return as_matrix(offset, name, n_rows, 1).repeat(len(names), axis=1)
    ordered = _in_class_order(offset, np.array(names)) if hasattr(offset, "columns") else offset
    return as_matrix(ordered, name, n_rows, len(names))


def _in_class_order(frame: Any, classes: Array) -> Array:
    """By position, unless the columns are named after the classes."""
    names = [str(name) for name in getattr(frame, "column_names", frame.columns)]
    labels, cells = [str(label) for label in classes.tolist()], np.asarray(on_host(frame))
    return cells[:, [names.index(label) for label in labels]] if sorted(names) == sorted(labels) else cells


def baseline_of(ready: Binned, loss: Loss, examples: Examples, targets: Targets, offsets: Any) -> Array:
    """The best constant for each column of the scores."""
    known, n_columns = loss.first_scores(targets), targets.channels.n_leaf_values
    if known is not None and (offsets is None or isinstance(loss, JointLoss)):
        return known
    baseline, n_scores = np.zeros(n_columns) if known is None else known, n_boosted_scores(n_columns)
    objective = objective_of(loss, examples, baseline[-n_scores:], offsets)
    constants = best_constants(ready.backend, ready.bins, objective, ready.limits.search)
    return np.append(baseline[:-n_scores], constants)


def objective_of(loss: Loss, examples: Examples, starts: Array, offsets: Any) -> Objective:
    outcomes, none = examples.outcomes, np.empty(0)
    labels, exact = (np.empty(0, LABEL), outcomes.y) if outcomes.classes is None else (outcomes.y, none)
    weights = none if outcomes.weight_range() == (1, 1) else outcomes.weights
    own_offsets = none if offsets is None else offsets
    # `OverEveryRow` works on the host, and makes the user's device arrays itself.
    shows_device_arrays = examples.device is not None and len(outcomes.y) == examples.n_given_rows
    joint = outcomes.on_host().under(loss) if isinstance(loss, JointLoss) else None
    return Objective(loss, labels, exact, weights, starts, own_offsets, shows_device_arrays, joint=joint)
