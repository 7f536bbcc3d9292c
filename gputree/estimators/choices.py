"""The values that a booster's "auto" settings take. `benchmarks/defaults.py` measures the result."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self

from gputree.core.types import MAX_BINS
from gputree.estimators.parameters import AUTO
from gputree.estimators.training import Examples
from gputree.growth.boosting import Patience

Settings = dict[str, Any]

HELD_OUT_SHARE, MAX_HELD_OUT_ROWS = 0.2, 50_000
TRIAL_RATE, MAX_TRIAL_ROUNDS = 0.15, 200
# Trials on a sample cost little beside the fit, and shallow trees need the rounds to show their worth.
SAMPLE_TRIAL_FACTOR = 4
# The rate is set for a search to end after about so many rounds, and no search goes on beyond the cap.
AIMED_ROUNDS, MAX_ROUNDS = 500, 2000
# Noise and time both grow with depth, so these bound the rate times the depth, and a large table's levels.
LOWEST_RATE, MAX_RATE_BY_DEPTH, MAX_LARGE_LEVELS = 0.03, 0.7, 5000
MIN_LEAF_ROWS = 3
# A large table tries an L2 penalty of a unit for so many rows, which spares its small leaves the noise.
ROWS_PER_PENALTY = 2000
MIN_PENALISED_ROWS = 20_000
MANY_FEATURES = 0.8
# Among more rows, drawing some for each tree costs time and gains nothing.
MAX_SUBSAMPLED_ROWS = 30_000
# Another depth must beat the usual one by what this many of the held-out rows have gained.
LEAD_ROWS = 2
# Subsets of more levels fit noise: in 100 rounds they raised the loss on 10 of 13 tables, by up to 75%.
USUAL_CATEGORIES = 16
# Statistics miss what a level does beside a far stronger column, or only together with another. So subsets
# get a trial where the levels have so many rows each, and must win by this share of the loss or of its fall.
MIN_SUBSET_ROWS, SUBSET_LEAD = 20, 0.01


class Trees(NamedTuple):
    """A shape to try. Deeper ones suit cleaner tables, which gain less from drawing."""

    max_depth: int
    feature_share: float
    subsample: float
    is_penalised: bool = False
    max_categories: int = USUAL_CATEGORIES


SHALLOW = Trees(2, 0.3, 0.7)
USUAL = Trees(4, 0.35, 0.75)
DEEP = Trees(7, 0.45, 0.8)
DEEPEST = Trees(10, 0.7, 1.0)


class Shape(NamedTuple):
    """All that the choices know of a table before they try anything."""

    n_rows: int
    n_features: int
    is_sparse: bool
    is_sample: bool = False  # of a large table
    n_outputs: int = 1  # targets, labels or quantiles
    most_levels: int = 0  # of the columns that could be split by subsets

    @classmethod
    def of(cls, examples: Examples) -> Self:
        table, outputs = examples.table, examples.schema.outputs
        counts = [len(own.levels) for own in examples.schema.features if own.levels is not None]
        limit = min(MAX_BINS, table.n_rows // MIN_SUBSET_ROWS)
        most_levels = max((count for count in counts if count <= limit), default=0)
        n_outputs = len(outputs.names) if outputs else 1
        return cls(table.n_rows, table.n_features, table.is_sparse, False, n_outputs, most_levels)

    @property
    def held_out_share(self) -> float:
        return min(HELD_OUT_SHARE, MAX_HELD_OUT_ROWS / self.n_rows)

    @property
    def n_searches(self) -> int:
        """A small hold-out often stops far too early, so a small table gets several."""
        return 4 if self.n_rows < 500 else 2 if self.n_rows < 1500 else 1


class Trial(NamedTuple):
    """A quick fit at a high rate."""

    trees: Trees
    shape: Shape  # of the table, or of a sample
    n_rounds: int  # up to the best
    gain: float  # in the held-out score
    first_and_best_score: tuple[float, float]

    @property
    def is_long(self) -> bool:
        return self.n_rounds >= MAX_TRIAL_ROUNDS // 2


def plain_choices(shape: Shape, parameters: Settings) -> Settings:
    """Beside a number of rounds, or with nothing to stop on."""
    return {
        "n_estimators": 100,
        "learning_rate": 0.1,
        "max_depth": None if parameters["max_leaf_nodes"] else 6,
        "min_samples_leaf": min(20, max(shape.n_rows // 5, 1)),
        "subsample": 1.0,
        "max_features": None,
        "l2_units": 1.0,
        "vector_leaves": shape.n_outputs > 1,
        "validation_fraction": 0.1,
        "n_iter_no_change": 10,
    }


def tiny_choices(shape: Shape, parameters: Settings) -> Settings:
    """For a table that can spare no rows."""
    return trial_choices(shape, parameters, USUAL) | {"n_estimators": 150, "learning_rate": 0.05}


def best_trial(try_out: Callable[[Trees], Trial], shape: Shape, parameters: Settings) -> Trial:
    """From the usual trees, change one setting at a time, and keep each change that pays."""
    lead = 1 + LEAD_ROWS / (shape.n_rows * shape.held_out_share)
    best = _first_trial(try_out, shape, parameters)  # which tells the rate, whatever the user has set

    def improves(trees: Trees) -> bool:
        nonlocal best
        trial = try_out(trees._replace(max_categories=best.trees.max_categories))
        best = trial if trial.gain > max(lead * best.gain, 0) else best
        return best is trial

    if parameters["max_depth"] == AUTO and not parameters["max_leaf_nodes"]:
        if not improves(DEEP):
            if not best.is_long:
                improves(SHALLOW)
        elif best.n_rounds > MAX_TRIAL_ROUNDS // 4:
            improves(DEEPEST)
    # Draws hide columns that matter only together, and then a trial is long.
    is_deepest = best.trees.max_depth == DEEPEST.max_depth
    if parameters["max_features"] == AUTO and best.is_long and not is_deepest and not shape.is_sparse:
        improves(best.trees._replace(feature_share=MANY_FEATURES))
    if parameters["l2_regularization"] == AUTO and shape.n_rows >= MIN_PENALISED_ROWS:
        improves(best.trees._replace(is_penalised=True))
    return best


def _first_trial(try_out: Callable[[Trees], Trial], shape: Shape, parameters: Settings) -> Trial:
    """Subsets come first, since the table stays binned for the last one tried, and they seldom win."""
    if parameters["max_categories"] != AUTO:
        return try_out(USUAL)
    subsets = try_out(USUAL._replace(max_categories=shape.most_levels))
    statistics = try_out(USUAL)
    (first, best), (_, by_subsets) = statistics.first_and_best_score, subsets.first_and_best_score
    return subsets if by_subsets > best + SUBSET_LEAD * min(abs(best), best - first) else statistics


def trial_choices(shape: Shape, parameters: Settings, trees: Trees) -> Settings:
    # Drawing among a sparse table's many columns would take longer than trying them all.
    n_drawn = None if shape.is_sparse else math.ceil(trees.feature_share * shape.n_features)
    return {
        "n_estimators": MAX_TRIAL_ROUNDS * (SAMPLE_TRIAL_FACTOR if shape.is_sample else 1),
        "learning_rate": TRIAL_RATE,
        "max_depth": None if parameters["max_leaf_nodes"] else trees.max_depth,
        "min_samples_leaf": min(MIN_LEAF_ROWS, max(shape.n_rows // 20, 1)),
        "subsample": trees.subsample if shape.n_rows <= MAX_SUBSAMPLED_ROWS else 1.0,
        "max_features": None if parameters["max_features_per_tree"] else n_drawn,
        "l2_units": shape.n_rows // ROWS_PER_PENALTY if trees.is_penalised else 1.0,
        "vector_leaves": not callable(parameters["loss"]),
        "max_categories": trees.max_categories,
    }


def search_choices(shape: Shape, parameters: Settings, trial: Trial) -> Settings:
    """The trial tells how far the fit can go, as the sum of its rates. More rows than it had go further."""
    reach = TRIAL_RATE * trial.n_rounds * math.sqrt(math.sqrt(shape.n_rows / trial.shape.n_rows))
    depth = trial.trees.max_depth
    rate = round(min(max(reach / AIMED_ROUNDS, LOWEST_RATE), MAX_RATE_BY_DEPTH / depth), 3)
    n_rounds = min(MAX_ROUNDS, MAX_LARGE_LEVELS // depth) if trial.shape.is_sample else MAX_ROUNDS
    return trial_choices(shape, parameters, trial.trees) | {"n_estimators": n_rounds, "learning_rate": rate}


def patience_at(learning_rate: float) -> Patience:
    """A lower rate needs more rounds to show the same gain."""
    return Patience(min(math.ceil(2 / learning_rate), 200), share=0.15, tolerance=2e-5)


def final_rounds(searched: list[int]) -> int:
    """Too few rounds cost more than too many, and all the rows bear more of them than a search's do."""
    longer_half = sorted(searched)[len(searched) // 2 :]
    return math.ceil(1.15 * sum(longer_half) / len(longer_half)) + 10
