"""`gputree train`."""

import json
import logging
import sys
import time
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.compute as pc

import gputree
from gputree.cli.app import notice
from gputree.cli.commands import AUTO, NONE, Train
from gputree.cli.training_rows import read_training_rows, warn_of_odd_values
from gputree.cli.training_summary import summary_in_words, summary_of
from gputree.core.progress import LOG, progress_bar
from gputree.core.threads import thread_count
from gputree.data.labels import encode_classes
from gputree.data.names import listing
from gputree.estimators.base import BaseModel
from gputree.estimators.scans import hold_out_rows, knows_rows, roles_of, with_holdout
from gputree.files.formats import folded
from gputree.files.options import Roles, flag_of
from gputree.files.parts import Scan, find_files
from gputree.files.reading import Workers
from gputree.files.rows import FileRows, Reader
from gputree.model.fitted import fitted

CONNECT_SECONDS = 20
# With `--task auto`, a target of more distinct whole numbers is a quantity.
MAX_WHOLE_NUMBER_CLASSES = 20
# An estimator's name is that of its family and then that of its task.
FAMILIES = {
    "tree": "DecisionTree",
    "forest": "RandomForest",
    "extra": "ExtraTrees",
    "boosting": "GradientBoosting",
}
TASKS = {
    "classification": "Classifier",
    "regression": "Regressor",
    "ranking": "Ranker",
    "survival": "Survival",
}
TARGETS = dict(zip(TASKS, ["classes", "a quantity", "a ranking", "times to events"], strict=True))
# With none of these flags, a single tree would grow until it fits the noise.
TREE_LIMITS = {"max_depth", "max_leaf_nodes", "min_samples_split", "min_samples_leaf"}
TREE_LIMITS |= {"min_weight_fraction_leaf", "min_impurity_decrease", "ccp_alpha", "pruning"}


def run_train(flags: Train) -> None:
    if not 0 <= (flags.holdout or 0) < 1:
        raise ValueError(f"--holdout is a share of the rows under 1, such as 0.2; got {flags.holdout}.")
    earlier = gputree.load(flags.warm_start) if flags.warm_start else None
    family, task = _kind_of_model(flags, earlier)
    parameters = _parameters(family, flags.parameters, earlier)
    flags = _as_before(earlier, flags) if earlier else flags
    if not flags.roles.target:
        raise ValueError("Name the column to predict with --target COLUMN.")
    if flags.verbose and logging.lastResort:
        logging.lastResort.setLevel(logging.INFO)
        LOG.setLevel(logging.INFO)
    with ExitStack() as resources:
        workers = _connect(flags.scheduler, flags.data, resources) if flags.scheduler else None
        path = flags.data.absolute() if workers else flags.data
        scan = Scan(path, flags.reading, flags.roles, flags.drop or ())
        with progress_bar(sys.stderr.isatty(), transient=True) as report:
            reader = Reader(thread_count(parameters.get("n_jobs") or None), report, workers, True)
            rows, of_columns = read_training_rows(scan, flags, task, reader, earlier)
        task = _chosen_task(task, rows.known.y, flags.roles)
        model = earlier or getattr(gputree, FAMILIES[family] + TASKS[task])()
        if name := min(parameters.keys() - model.get_params().keys(), default=None):
            needs = " or ".join(TARGETS[other] for other in _tasks_with(name, family))
            raise ValueError(f"{flag_of(name)} needs {needs}, but the target is {TARGETS[task]}. See --task.")
        model.set_params(**parameters | of_columns, verbose=sys.stderr.isatty())
        roles = flags.roles._replace(groups=flags.roles.groups if task == "ranking" else None)
        validation = {"X_val": Scan(flags.validation, flags.reading, roles)} if flags.validation else {}
        summary = {"task": task} | _train(model, rows, flags, validation)
    print(json.dumps(summary, indent=2, default=str) if flags.as_json else summary_in_words(summary))


def _kind_of_model(flags: Train, earlier: BaseModel | None) -> tuple[str, str]:
    """Its family, and its task or "auto"."""
    roles, task = flags.roles, "survival" if flags.roles.event else flags.task.value
    is_implied = roles.event or task == "ranking" or len(roles.target) > 1 or "quantile" in flags.parameters
    family = flags.model or ("boosting" if is_implied else "tree")
    if earlier:
        [family] = [own for own, prefix in FAMILIES.items() if type(earlier).__name__.startswith(prefix)]
        [task] = [own for own, suffix in TASKS.items() if type(earlier).__name__.endswith(suffix)]
        if family == "tree" or flags.model not in (None, family):
            raise ValueError(f"--warm-start needs an ensemble of the kind of --model, but got a {family}.")
    elif task == "ranking" and not roles.groups:
        raise ValueError("--task ranking needs --groups COLUMN, with each row's query.")
    if roles.event and (task != "survival" or flags.task != AUTO):
        raise ValueError("--event asks for a survival model, and goes with no other --task.")
    needs: dict[str, Any] = {"--event": roles.event, "--offset": roles.offset, "--groups": roles.groups}
    needs |= {"--validation": flags.validation, "A second --target": roles.target[1:]}
    if family != "boosting" and (flag := next((flag for flag, own in needs.items() if own), None)):
        raise ValueError(f"{flag} needs --model boosting, not {family}.")
    has_quantity_loss = flags.parameters.get("loss", "log_loss") != "log_loss"
    return family, "regression" if task == AUTO and has_quantity_loss else task


def _tasks_with(parameter: str, family: str) -> list[str]:
    names = {task: FAMILIES[family] + suffix for task, suffix in TASKS.items()}
    return [task for task, name in names.items() if hasattr(getattr(gputree, name, None), parameter)]


def _parameters(family: str, flags: dict[str, Any], earlier: BaseModel | None) -> dict[str, Any]:
    """The flags that are parameters. One that belongs to another family is refused."""
    for name in flags:
        if not _tasks_with(name, family):
            takers = " or ".join(other for other in FAMILIES if _tasks_with(name, other))
            raise ValueError(f"{flag_of(name)} needs --model {takers}, not {family}.")
    parameters = {name: None if value == NONE else value for name, value in flags.items()}
    for name in ("quantile", "quantile_margin", "huber_delta"):
        parameters |= {name: flags[name][0]} if len(flags.get(name, ())) == 1 else {}
    if family == "tree" and TREE_LIMITS.isdisjoint(flags):
        parameters["pruning"] = "cv"
    if "pruning_loss" in flags and parameters.get("pruning") not in ("cv", "best"):
        notice("Ignoring --pruning-loss, which is for --pruning cv or best.")
    if lists := flags.get("interaction_cst"):
        names = [[name.strip() for name in own.split(",")] for own in lists]
        parameters["interaction_cst"] = lists[0] if lists in (["pairwise"], ["no_interactions"]) else names
    if earlier is None:
        return {"random_state": 0} | parameters
    if flags.get("n_estimators", earlier.n_estimators) == AUTO:  # it may have been interrupted
        parameters["n_estimators"] = n_planned = earlier.chosen_params_.get("n_estimators", 0)
        if n_planned <= (n_done := len(earlier.estimators_)):
            raise ValueError(f"--warm-start needs --n-estimators: the total, with the model's {n_done:,}.")
    # The earlier seed holds the same rows out.
    return {"backend": AUTO, "random_state": earlier.random_state or 0, "warm_start": True} | parameters


def _as_before(earlier: BaseModel, flags: Train) -> Train:
    """What a warm start is not told anew stays as it was."""
    schema = fitted(earlier).schema
    roles = flags.roles.completed(before := roles_of(schema))
    if before.target and [*map(folded, before.target)] != [*map(folded, roles.target)]:
        raise ValueError(f"--warm-start needs the model's target, {listing(before.target)}.")
    holdout = schema.holdout if flags.holdout is None else flags.holdout
    return flags._replace(holdout=holdout, roles=roles._replace(target=before.target or roles.target))


def _connect(scheduler: str, data: Path, resources: ExitStack) -> Workers:
    if not find_files(data)[0].is_file():
        raise ValueError("--scheduler needs files that the workers can open, and not a stream.")
    if not find_spec("distributed"):
        raise ImportError("--scheduler needs Dask. Add the extra 'dask' of gputree-learn.")
    from distributed import Client

    from gputree.backends.cluster.partitions import ClusterPartitions

    return ClusterPartitions.empty(resources.enter_context(Client(scheduler, timeout=CONNECT_SECONDS)))


def _chosen_task(task: str, y: Any, roles: Roles) -> str:
    """Several targets are labels if together they hold only two values."""
    if task not in (AUTO, "classification"):
        return task
    target, is_alone = listing(roles.target), len(roles.target) == 1
    cells = [y] if is_alone else [np.asarray(column) for column in y.columns]
    if task == AUTO:
        task, reason = "classification", "is not a quantity"
        if all(own.dtype.kind in "iuf" for own in cells):
            values = np.unique(np.concatenate([pc.unique(own) for own in cells]))
            are_whole, most = (values == np.rint(values)).all(), MAX_WHOLE_NUMBER_CLASSES if is_alone else 2
            task = "classification" if are_whole and len(values) <= most else "regression"
            reason = f"holds {len(values):,} different whole numbers" if are_whole else "holds fractions"
        notice(f"Choosing {task}, since {target if is_alone else 'the target'} {reason} (see --task).")
    if task == "classification" and is_alone:
        notice(f"Classes of {target}: {listing((classes := encode_classes(y)[0]).tolist())}.")
        warn_of_odd_values(roles.target[0], classes)
    return task


def _train(model: BaseModel, rows: FileRows, flags: Train, validation: dict[str, Scan]) -> dict[str, Any]:
    share, output = flags.holdout or 0.0, flags.output
    training, held_out = hold_out_rows(model, rows, share) if share else (rows, None)
    if share and flags.warm_start and not knows_rows(model, training):
        raise ValueError(
            f"The model may have learned from rows that --holdout {share} would score on: these are not "
            "known to be its rows, in their order and under its --holdout, --random-state and --groups. "
            "Pass --holdout 0, and score it on other rows with 'gputree evaluate'."
        )
    start = time.perf_counter()
    try:
        model.fit(training, **validation)
    except KeyboardInterrupt as interrupt:
        if output and (finished := getattr(interrupt, "finished_rounds", None)):
            path = output.with_suffix(f".partial{output.suffix}")
            with_holdout(model, finished, share, None).save(path)
            notice(f"Interrupted. The {finished.n_rounds:,} rounds so far are in {path}; see --warm-start.")
        raise
    seconds, weights = time.perf_counter() - start, rows.known.weights
    counted = training if weights is None else training.only(weights > 0)
    if n_weightless := len(training.known.y) - len(counted.known.y):
        notice(f"Left out {n_weightless:,} of {len(rows.known.y):,} rows, whose weight is 0.")
    summary = summary_of(model, counted, held_out, seconds)
    if not (share or validation or hasattr(model, "oob_score_")):
        notice("A score on the training rows flatters the model. --holdout 0.2 gives one on unseen rows.")
    stops_early = (model.get_params() | summary["chosen"]).get("early_stopping")
    if stops_early and model.n_estimators_ == model.n_estimators:
        notice("The last round was the best, so a higher --n-estimators may score better.")
    with_holdout(model, fitted(model), share, summary["holdout"])
    if output:
        model.save(output)
    else:
        notice("The model is not saved. Pass -o MODEL to keep it.")
    return summary | {"fingerprint": model.fingerprint(), "model": output and str(output)}
