"""`gputree train`."""

import json
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import gputree
from gputree.cli.console import check_output, notice, size_of
from gputree.cli.flags import AUTO, NONE, flag_of
from gputree.cli.training_summary import summary_in_words, training_scores
from gputree.cli.training_table import ColumnFlags, TrainingTable, training_table
from gputree.core.threads import thread_count
from gputree.core.types import Array
from gputree.data.names import listing
from gputree.data.outcomes import HostOutcomes
from gputree.estimators.parameters import resolve_key
from gputree.estimators.validation import hold_out
from gputree.files.folders import find_files
from gputree.files.options import FileOptions
from gputree.files.parts import parts_of
from gputree.files.pipeline import Spread, read_each
from gputree.files.request import Request
from gputree.files.scan import Scan
from gputree.files.targets import KnownValues

CONNECT_SECONDS = 20
FAMILIES = {
    "tree": "DecisionTree",
    "forest": "RandomForest",
    "extra": "ExtraTrees",
    "boosting": "GradientBoosting",
}
# With none of these flags, a single tree would grow until it fits the noise.
TREE_LIMITS = (
    "max_depth max_leaf_nodes min_samples_split min_samples_leaf min_weight_fraction_leaf "
    "min_impurity_decrease ccp_alpha pruning"
)


class Run(NamedTuple):
    """The flags that are neither a column's nor a parameter's."""

    data: Path
    reading: FileOptions
    output: Path | None
    family: str | None
    holdout: float | None
    scheduler: str | None
    validation: Path | None
    warm_start: Path | None
    as_json: bool


def run_train(run: Run, columns: ColumnFlags, flags: dict[str, Any]) -> None:
    if not 0 <= (run.holdout or 0) < 1:
        raise ValueError(
            f"--holdout is a share of the rows, at least 0 and under 1, such as 0.2; got {run.holdout}."
        )
    earlier = gputree.load(run.warm_start) if run.warm_start else None
    family = _family(run.family, earlier)
    paths, parameters = find_files(run.data), _parameters(family, flags, earlier)
    for flag, value in (("--offset", columns.offset), ("--validation", run.validation)):
        if value and family != "boosting":
            raise ValueError(f"{flag} needs --model boosting, not {family}.")
    validation_paths = find_files(run.validation) if run.validation else []
    check_output(run.output, *paths, *validation_paths, *filter(None, [run.warm_start]))
    if earlier:
        run, columns = _as_before(earlier, run, columns, parameters["random_state"])
    elif columns.task == "auto" and parameters.get("loss", "log_loss") != "log_loss":
        columns = columns._replace(task="regression")
    with _cluster(run.scheduler, paths) as spread:
        parts = parts_of([path.absolute() for path in paths] if spread else paths, run.reading)
        scan = Scan(parts, run.reading, columns.target, tuple(columns.drop))
        n_threads = thread_count(parameters.get("n_jobs") or None)
        table = training_table(scan, columns, earlier, n_threads, spread)
        if table.categories is not None:
            parameters["categorical_features"] = table.categories
        arguments = {"offset": table.offsets} if family == "boosting" else {}
        if validation_paths:
            arguments |= _validation(Scan(parts_of(validation_paths, run.reading), run.reading), table)
        summary = _train(_new_model(family, table, parameters, earlier), table, run, arguments)
    print(json.dumps(summary, indent=2, default=str) if run.as_json else summary_in_words(summary))


def _as_before(earlier: Any, run: Run, columns: ColumnFlags, seed: int) -> tuple[Run, ColumnFlags]:
    """What a warm start is not told anew stays as it was."""
    schema = earlier._fitted().schema
    if schema.target and schema.target.strip().casefold() != columns.target.strip().casefold():
        raise ValueError(f"--warm-start needs the model's target, {schema.target!r}; got {columns.target!r}.")
    holdout = schema.holdout if run.holdout is None else run.holdout
    if holdout and (holdout != schema.holdout or seed != earlier.random_state):
        raise ValueError(
            f"The model may have learned from rows that --holdout {holdout} would score on. "
            f"It held out {schema.holdout:g}, with --random-state {earlier.random_state}. "
            "Keep to that, or pass --holdout 0."
        )
    return run._replace(holdout=holdout), columns._replace(
        task="classification" if hasattr(earlier, "classes_") else "regression",
        weight=columns.weight or schema.weight,
        offset=columns.offset or schema.offset,
        use=[*columns.use, *(schema.names or ())],
    )


@contextmanager
def _cluster(scheduler: str | None, paths: list[Path]) -> Iterator[Spread | None]:
    """A way to load parts on the scheduler's workers, if there is one."""
    if scheduler is None:
        yield None
        return
    if not paths[0].is_file():
        raise ValueError("--scheduler needs files that the workers can open, and not a stream.")
    try:
        from distributed import Client
    except ImportError as error:
        raise ImportError("--scheduler needs Dask. Add the extra 'dask' of gputree-learn.") from error
    from gputree.backends.cluster.partitions import ClusterPartitions

    with Client(scheduler, timeout=CONNECT_SECONDS) as client:
        yield partial(ClusterPartitions.loaded, client)


def _validation(scan: Scan, table: TrainingTable) -> dict[str, Any]:
    """As arguments of `fit`. A row without a target gets another's, and a weight of 0."""
    known = KnownValues(table.target, table.classes, table.weight, table.offset)
    for part in read_each(scan.parts, Request(known.columns, scan.options, 1, table.X.source)):
        known.add(part)
    given, has_target, numbers = known.joined(notice)
    if table.classes is not None:
        if len(unseen := np.setdiff1d(given, table.classes)):
            raise ValueError(
                f"The --validation file holds {listing(unseen.tolist())}, which the training rows lack."
            )
        given = np.searchsorted(table.classes, given)
    y = np.full(len(has_target), given[0])
    y[has_target] = given
    weights = numbers.get(table.weight, has_target)
    return {"X_val": scan, "y_val": y, "sample_weight_val": weights, "offset_val": numbers.get(table.offset)}


def _new_model(family: str, table: TrainingTable, parameters: dict[str, Any], earlier: Any) -> Any:
    """It learns the classes by their indices."""
    task = "regression" if table.classes is None else "classification"
    model = earlier or _estimator(family, task)()
    if table.directions:
        parameters["monotonic_cst"] = table.directions
    if table.classes is None and "class_weight" in parameters:
        raise ValueError(
            f"--class-weight needs classes, but {table.target!r} is read as a quantity. See --task."
        )
    if unknown := parameters.keys() - model.get_params().keys():
        raise ValueError(
            f"{flag_of(unknown.pop())} needs a quantity, but {table.target!r} holds classes. See --task."
        )
    if earlier and table.classes is not None:
        if table.classes.tolist() != earlier.classes_.tolist():
            raise ValueError(f"--warm-start needs the model's classes, {listing(earlier.classes_.tolist())}.")
        model._adopt(model._fitted()._replace(classes=np.arange(len(table.classes))))
    return model.set_params(**parameters, verbose=sys.stderr.isatty())


def _train(model: Any, table: TrainingTable, run: Run, arguments: dict[str, Any]) -> dict[str, Any]:
    X, y = table.X, table.y
    held_out = _held_out_rows(table, run.holdout or 0, model.random_state)
    if run.holdout:
        X = X._replace(rows=np.flatnonzero(~held_out) if X.rows is None else X.rows[~held_out])
        y = y[~held_out]
        if run.warm_start and not model._learned_from(X, y, table.weights):
            raise ValueError(
                f"The model may have learned from rows that --holdout {run.holdout} would score on, since "
                "these are not known to be the rows of its earlier fits, in their order. "
                "Pass --holdout 0, and score it on other rows with 'gputree evaluate'."
            )
    start = time.perf_counter()
    try:
        model.fit(X, y, table.weights, **arguments)
    except KeyboardInterrupt as interrupt:
        if run.output and (finished := getattr(interrupt, "finished_rounds", None)):
            path = run.output.with_suffix(f".partial{run.output.suffix}")
            _in_files_terms(model._adopt(finished), table, run).save(path)
            notice(
                f"Interrupted. The {model.n_estimators_:,} rounds so far are in {path}; --warm-start goes on."
            )
        raise
    seconds = time.perf_counter() - start
    if not run.holdout and not hasattr(model, "oob_score_") and not run.validation:
        notice("A score on the training rows flatters the model. --holdout 0.2 gives one on unseen rows.")
    chosen = getattr(model, "chosen_params_", {})
    if (model.get_params() | chosen).get("early_stopping") and model.n_estimators_ == model.n_estimators:
        notice("The last round was the best, so a higher --n-estimators may score better.")
    scores = training_scores(model, table, held_out)
    schema = _in_files_terms(model, table, run, scores["holdout"])._fitted().schema
    if run.output:
        model.save(run.output)
    else:
        notice("The model is not saved. Pass -o MODEL to keep it.")
    return {
        "task": "regression" if table.classes is None else "classification",
        "target": table.target,
        "offset": table.offset,
        "backend": model.backend_,
        "features": model.n_features_in_,
        "columns": {name: own.kind for name, own in zip(schema.display_names, schema.features, strict=True)},
        **size_of(model),
        "pruning": getattr(model, "pruning", None),
        "chosen": chosen,
        "seconds": seconds,
        **scores,
        "fingerprint": model.fingerprint(),
        "model": str(run.output) if run.output else None,
    }


def _in_files_terms(model: Any, table: TrainingTable, run: Run, scores: dict[str, Any] | None = None) -> Any:
    learned = model._fitted()
    schema = replace(
        learned.schema,
        offset=table.offset,
        weight=table.weight,
        holdout=run.holdout or 0.0,
        holdout_scores=scores and {name: own for name, own in scores.items() if not isinstance(own, list)},
    )
    labels = None if table.classes is None else table.classes[learned.classes]
    if hasattr(model, "warm_start"):  # a later `fit` of the saved model should start anew
        model.warm_start = False
    return model._adopt(learned._replace(schema=schema, classes=labels))


def _family(flag: str | None, earlier: Any) -> str:
    if earlier is None:
        return flag or "tree"
    family = next(own for own, prefix in FAMILIES.items() if type(earlier).__name__.startswith(prefix))
    if family == "tree" or flag not in (None, family):
        raise ValueError(
            f"--warm-start needs an ensemble of the kind that --model names, but got a {family}."
        )
    return family


def _estimator(family: str, task: str) -> Any:
    return getattr(gputree, FAMILIES[family] + ("Classifier" if task == "classification" else "Regressor"))


def _parameters(family: str, flags: dict[str, Any], earlier: Any) -> dict[str, Any]:
    """The flags that are parameters. One that belongs to another kind of model is refused."""
    known = {
        other: {
            name
            for task in ("classification", "regression")
            for name in _estimator(other, task)().get_params()
        }
        for other in FAMILIES
    }
    for name in flags.keys() - known[family]:
        takers = [other for other in FAMILIES if name in known[other]]
        raise ValueError(f"{flag_of(name)} needs --model {' or '.join(takers)}, not {family}.")
    parameters = {name: None if value == NONE else value for name, value in flags.items()}
    if family == "tree" and flags.keys().isdisjoint(TREE_LIMITS.split()):
        parameters["pruning"] = "cv"
    if "pruning_loss" in flags and parameters.get("pruning") not in ("cv", "best"):
        notice("Ignoring --pruning-loss, which is for --pruning cv or best.")
    if earlier and flags.get("n_estimators", earlier.n_estimators) == AUTO:
        parameters["n_estimators"] = _planned_rounds(earlier)
    if groups := flags.get("interaction_cst"):
        is_rule = groups in (["pairwise"], ["no_interactions"])
        parameters["interaction_cst"] = (
            groups[0] if is_rule else [[name.strip() for name in own.split(",")] for own in groups]
        )
    parameters.setdefault("backend", "auto")
    # The earlier seed holds the same rows out.
    parameters.setdefault("random_state", (earlier and earlier.random_state) or 0)
    return parameters | {"warm_start": True} if earlier else parameters


def _planned_rounds(earlier: Any) -> int:
    """Those of an automatic fit that was interrupted after it had chosen them."""
    n_done = len(earlier.estimators_)
    if (n_planned := earlier._fitted().chosen.get("n_estimators", 0)) <= n_done:
        raise ValueError(f"--warm-start needs --n-estimators: the total, with the model's {n_done:,} so far.")
    return n_planned


def _held_out_rows(table: TrainingTable, share: float, seed: int) -> Array:
    """A mask of the rows that have a target. They are drawn as early stopping's are."""
    held_out = np.zeros(len(table.y), bool)
    if not share:
        return held_out
    weights = table.weights if table.weights is None or table.X.rows is None else table.weights[table.X.rows]
    outcomes = HostOutcomes(table.y, weights, None, table.classes).without_weightless_rows()
    if not (sides := hold_out(outcomes, share, resolve_key(seed))):
        raise ValueError(
            f"--holdout {share} sets aside none of the {len(outcomes.y):,} rows, since it takes that share "
            "of each class and never its last row. Raise it, or leave it out."
        )
    held_out[sides[1].rows] = True
    return held_out
