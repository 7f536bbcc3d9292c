"""What the columns are that a booster with several outputs predicts."""

from enum import StrEnum
from typing import Any, NamedTuple, Self

import numpy as np

from gputree.core.links import EXPONENTIAL
from gputree.core.types import Array


class OutputKind(StrEnum):
    TARGETS = "targets"
    LABELS = "labels"  # each of two values
    QUANTILES = "quantiles"  # of one target


class Outputs(NamedTuple):
    kind: OutputKind
    names: tuple[str, ...]  # of the columns of `y`, else their positions; or the quantiles
    # For labels: the values for no and for yes, and their type in NumPy.
    answers: tuple[Any, ...] = ()
    answer_type: str = ""

    @classmethod
    def of_quantiles(cls, shares: Any) -> Self:
        return cls(OutputKind.QUANTILES, tuple(repr(float(share)) for share in shares))

    @property
    def target_columns(self) -> tuple[str, ...]:
        return () if self.kind == OutputKind.QUANTILES else self.names

    @property
    def classes(self) -> Array | None:
        """Those that all labels share."""
        return np.array(self.answers, self.answer_type) if self.answers else None

    def result_names(self) -> list[str]:
        """For a table of the predictions and, after them, any probabilities."""
        prefixes = ("prediction", "probability") if self.answers else ("prediction",)
        return [f"{prefix}_{name}" for prefix in prefixes for name in self.names]

    def title(self, column: int) -> str:
        name = self.names[column]
        if self.kind == OutputKind.QUANTILES:
            return f"quantile {name}"
        return f"{self.kind.removesuffix('s')} {name}" if name == str(column) else name

    def score_name(self, column: int, link: int) -> str:
        if self.kind == OutputKind.LABELS:
            return f"the log odds of {self.title(column)}"
        return f"the {'logarithm' if link == EXPONENTIAL else 'prediction'} of {self.title(column)}"
