"""The stages of a query from its inputs to its summed scores: by CASEs, or by walks through arrays."""

from typing import NamedTuple

import numpy as np

from gputree.core.links import AVERAGE
from gputree.export.sql_arrays import DuckdbArrays
from gputree.export.sql_dialects import Dialect
from gputree.export.sql_inputs import Inputs
from gputree.export.sql_results import sum_of
from gputree.export.sql_stages import Columns
from gputree.export.sql_trees import TreeCases
from gputree.export.sql_walks import Walks, cells_of
from gputree.model.additive import Additive
from gputree.model.fitted import FittedEnsemble, FittedModel
from gputree.model.tree import NO_CHILD

Terms = list[list[str]]  # what a model's trees add to each of its scores


class Cased(NamedTuple):
    terms: list[Terms]  # of each model
    leaves: list[str]  # of each tree, if they are wanted


class Walked(NamedTuple):
    rows: Columns  # each model's cells
    walks: Columns  # of the next stage
    terms: list[Terms]  # of the stage after that


def by_cases(models: list[Additive], inputs: Inputs, with_leaves: bool, sql: Dialect) -> Cased:
    cased = Cased([], [])
    for parts in models:
        own_inputs, terms = inputs.add(parts), [list[str]() for _ in parts.baseline]
        spell = sql.number if parts.n_nodes <= sql.max_exact_nodes else repr
        for tree, first_column in parts.trees():
            cases = TreeCases(tree, own_inputs)
            for column, values in enumerate(tree.value[:, 0].T * parts.unit, first_column):
                of_leaves = np.where(tree.children_left == NO_CHILD, values, 0)
                distinct, index = np.unique(of_leaves, return_inverse=True)
                spelled = np.array([spell(value) for value in distinct.tolist()], object)
                terms[column].append(_as_double(cases.expression(spelled[index].tolist()), sql))
            if with_leaves:
                cased.leaves.append(cases.expression(list(map(str, range(tree.node_count)))))
        cased.terms.append(terms)
    return cased


def by_walks(models: list[Additive], inputs: Inputs, arrays: DuckdbArrays) -> Walked:
    """Trees that add to the same scores share a walk."""
    walked = Walked({}, {}, [])
    for parts in models:
        assert isinstance(parts.model, FittedEnsemble)
        ensemble, terms = parts.model.ensemble, [list[str]() for _ in parts.baseline]
        cells = cells_of(ensemble, inputs.add(parts), arrays)
        walked.rows[row := f"cells_{len(walked.rows)}"] = arrays.row(cells.expressions, cells.highest)
        walks, n_walks = (
            Walks(ensemble, cells, row, arrays),
            1 if parts.link == AVERAGE else ensemble.trees_per_round,
        )
        for first in range(n_walks):
            name = f"walk_{len(walked.walks)}"
            walked.walks[name] = walks.of_trees(np.arange(first, len(ensemble), n_walks))
            for output in range(ensemble.leaf_outputs):
                terms[ensemble.first_column(first) + output].append(arrays.total(name, output + 1))
        walked.terms.append(terms)
    return walked


def summed(parts: Additive, of_trees: Terms, offsets: list[str], sql: Dialect) -> list[str]:
    terms = [[_as_double(sql.number(start), sql)] if start else [] for start in parts.baseline.tolist()]
    for column, name in enumerate(offsets, len(terms) - len(offsets)):
        terms[column].append(name)
    sums = [
        sum_of(first + later or [_as_double("0", sql)], "\n  + ")
        for first, later in zip(terms, of_trees, strict=True)
    ]
    if parts.link == AVERAGE and not isinstance(parts.model, FittedModel):
        return [f"({total}) / {sql.number(parts.n_trees * parts.unit)}" for total in sums]
    return sums


def _as_double(expression: str, sql: Dialect) -> str:
    return f"CAST({expression} AS {sql.double})"
