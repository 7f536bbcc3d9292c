"""Scoring an estimator on files, and holding some of their rows out of its fit."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gputree.backends.local import in_one_order
from gputree.data.schema import Schema
from gputree.estimators.base import BaseModel
from gputree.estimators.parameters import resolve_key
from gputree.estimators.training import Examples, rows_digest
from gputree.estimators.validation import hold_out
from gputree.files.options import Roles
from gputree.files.parts import Scan
from gputree.files.rows import FileRows, read_for_model
from gputree.model.fitted import FittedEnsemble, FittedModel, fitted


def roles_of(schema: Schema) -> Roles:
    """The columns that a model remembers."""
    targets = (schema.outputs and schema.outputs.target_columns) or [*filter(None, [schema.target])]
    return Roles(targets, schema.event, schema.weight, schema.offset, schema.groups)


def offset_column(model: BaseModel, given: str | None) -> str | None:
    schema = fitted(model).schema
    if given and not hasattr(model, "staged_predict"):
        raise ValueError("--offset needs a model that was trained with --model boosting.")
    if schema.has_offset and not (given or schema.offset):
        raise ValueError("The model was fitted with an offset. Name its column with --offset COLUMN.")
    return given or schema.offset


def rows_to_score(
    model: BaseModel, X: Any, y: Any, weights: Any, offset: Any = None, groups: Any = None
) -> Sequence[Any]:
    """These five, in one order. Without `y`, they are those of a scan's rows that have a target.

    The model names the columns that neither the scan nor the last three do.
    """
    if y is not None:
        return in_one_order(X, y, weights, offset, groups)
    if isinstance(X, FileRows):
        table, known = X.known_rows()
        return table, known.y, known.weights, known.offset, known.groups
    if not isinstance(X, Scan):
        raise ValueError("A score needs both X and y, or a scan with a target.")
    learned, loss = fitted(model), getattr(model, "loss", None)
    passed = {"weights": weights, "offset": offset, "groups": groups}
    arrays = {role: np.asarray(own) for role, own in passed.items() if not isinstance(own, str | None)}
    names = (own if isinstance(own, str) else None for own in passed.values())
    given = Roles((), None, *names).completed(X.roles)
    roles = given.completed(roles_of(learned.schema))._replace(weight=given.weight)
    for role, is_needed in (("target", True), ("event", loss == "cox"), ("groups", loss == "ndcg")):
        if is_needed and not getattr(roles, role) and role not in arrays:
            raise ValueError(f"The model does not know the name of its {role}. Pass --{role} COLUMN.")
    roles = roles._replace(
        offset=None if "offset" in arrays else offset_column(model, given.offset),
        event=roles.event if loss == "cox" else None,
        groups=roles.groups if loss == "ndcg" and "groups" not in arrays else None,
    )
    rows = read_for_model(X, roles, learned.schema, learned.classes, model._reader())
    return rows_to_score(model, rows._replace(known=rows.known._replace(**arrays)), None, None)


def hold_out_rows(model: BaseModel, rows: FileRows, share: float) -> tuple[FileRows, FileRows]:
    """The rows to learn from and those to score on. They are drawn as early stopping's are."""
    outcomes = _examples(model, rows).outcomes
    if not (sides := hold_out(outcomes, share, resolve_key(model.random_state))):
        raise ValueError(
            f"--holdout {share} sets aside none of the {len(outcomes.y):,} rows, since it takes that share "
            "of each class, never its last row, and only whole groups. Raise it, or leave it out."
        )
    is_held = np.zeros(rows.n_rows, bool)
    is_held[sides[1].rows] = True
    return rows.only(~is_held), rows.only(is_held)


def knows_rows(model: BaseModel, rows: FileRows) -> bool:
    """Whether a warm start on these rows would go on with those of every earlier fit."""
    learned = fitted(model)
    return isinstance(learned, FittedEnsemble) and rows_digest(_examples(model, rows)) == learned.draws.digest


def _examples(model: BaseModel, rows: FileRows) -> Examples:
    """As a fit would see them."""
    examples = model._learn(rows, None, None, lambda examples, _: examples)
    if rows.known.groups is None:
        return examples
    return examples.with_outcomes(examples.outcomes.on_host().with_groups(rows.known.groups))


def with_holdout(
    model: BaseModel, learned: FittedModel | FittedEnsemble, share: float, scores: Mapping[str, Any] | None
) -> BaseModel:
    """It takes what was learned, and keeps the scores for its report. A later `fit` starts anew."""
    if hasattr(model, "warm_start"):
        model.set_params(warm_start=False)
    numbers = scores and {name: own for name, own in scores.items() if not isinstance(own, list)}
    schema = replace(learned.schema, holdout=share, holdout_scores=numbers)
    return model._adopt(learned._replace(schema=schema))
