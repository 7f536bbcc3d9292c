"""A tree as a CASE expression."""

from collections.abc import Sequence

import numpy as np

from gputree.core.types import Array
from gputree.data.schema import Kind, Schema
from gputree.export.cells import bin_of_value, markers_of, padded_levels
from gputree.export.sql_dialects import Dialect, TextCells
from gputree.model.tree import NO_CHILD, Tree, branch_of_bin

# A feature whose splits name more levels is turned into bins once, so that no split has to list them.
MAX_LEVELS_LISTED = 50


class Input:
    """A feature: the expression that prepares it from its column, and conditions on the result."""

    def __init__(self, schema: Schema, index: int, is_named: Array, dialect: Dialect) -> None:
        feature, name = schema.features[index], schema.display_names[index]
        self._dialect, self.alias = dialect, dialect.identifier(name)
        column, text = f"t.{self.alias}", TextCells.of(schema, name)
        if feature.levels is None or feature.bins is None:
            self.prepared = dialect.quantity(column, feature.kind, text)
            for marker in markers_of(feature):
                self.prepared = f"NULLIF({self.prepared}, {dialect.number(marker)})"
            return
        if feature.levels.dtype == object:
            category = dialect.category(column, feature, padded_levels(feature, is_named), text)
            self.prepared = f"{category} COLLATE {dialect.exact_collation}"
        elif feature.levels.dtype.kind == "f" or np.abs(feature.levels).max(initial=0) < 2**53:
            self.prepared = dialect.quantity(column, Kind.NUMBER, text)
        else:  # a double would merge them
            self.prepared = column
        literals = {bin_: list[str]() for bin_ in np.flatnonzero(is_named).tolist()}
        for value, bin_ in bin_of_value(feature, is_named).items():
            literals[bin_].append(dialect.literal(value))
        self._bins = {bin_: ", ".join(own) for bin_, own in literals.items()}
        if np.count_nonzero(is_named[feature.bins]) > MAX_LEVELS_LISTED:
            # Eight look-ups give the bits of a bin's number, or 0 for none. A CASE would need 255.
            numbers = {bin_: number for number, bin_ in enumerate(self._bins, 1)}
            bits = []
            for bit in range(len(numbers).bit_length()):
                listed = ", ".join(self._bins[bin_] for bin_, number in numbers.items() if number >> bit & 1)
                bits.append(f"CASE WHEN {self.prepared} IN ({listed}) THEN {1 << bit} ELSE 0 END")
            self.prepared = "\n    + ".join(bits)
            self._bins = {bin_: str(number) for bin_, number in numbers.items()}

    def among(self, bins: Array, or_missing: bool) -> str:
        listed = ", ".join(self._bins[bin_] for bin_ in np.flatnonzero(bins != or_missing).tolist())
        return (
            f"{self.alias} IS NULL OR {self.alias} NOT IN ({listed})"
            if or_missing
            else f"{self.alias} IN ({listed})"
        )

    def beside(self, threshold: float, is_left: bool, or_missing: bool) -> str:
        if threshold == np.inf and or_missing != is_left:
            return f"{self.alias} IS {'NOT ' * is_left}NULL"
        comparison = f"{self.alias} {'<=' if is_left else '>'} {self._dialect.number(threshold)}"
        return f"{comparison} OR {self.alias} IS NULL" if or_missing else comparison


class TreeCases:
    def __init__(self, tree: Tree, inputs: dict[int, Input]) -> None:
        self.tree, self._inputs = tree, inputs
        bounds = zip(tree.children_left.tolist(), tree.children_right.tolist(), strict=True)
        self._children = [range(0) if first == NO_CHILD else range(first, last + 1) for first, last in bounds]
        self._conditions: dict[int, str] = {}

    def expression(self, outcomes: Sequence[str]) -> str:
        """The outcome of each row's leaf. A subtree whose leaves agree is not spelled out.

        A node's largest child goes on in the same CASE, so the nesting is at most log2 of the leaves.
        """
        agreed: list[str | None] = list(outcomes)
        size = [1] * len(agreed)
        for node in reversed(range(len(agreed))):
            if children := self._children[node]:
                agreed[node] = (
                    agreed[children[0]] if len({agreed[child] for child in children}) == 1 else None
                )
                size[node] = 1 if agreed[node] else sum(size[child] for child in children)

        def case(node: int, indent: str) -> str:
            lines = []
            while not agreed[node]:
                *smaller, largest = sorted(self._children[node], key=size.__getitem__)
                for child in smaller:
                    lines.append(
                        f"{indent}WHEN {self._condition(node, child)} THEN {case(child, indent + '  ')}"
                    )
                node = largest
            return f"CASE{''.join(lines)}{indent}ELSE {agreed[node]} END" if lines else str(agreed[node])

        return case(0, "\n    ")

    def _condition(self, node: int, child: int) -> str:
        """True for exactly the rows that take this branch."""
        if child not in self._conditions:
            tree, branch = self.tree, child - self._children[node][0]
            feature, or_missing = (
                self._inputs[int(tree.feature[node])],
                bool(tree.missing_child[node] == child),
            )
            if tree.category_count[node]:
                self._conditions[child] = feature.among(branch_of_bin(tree, node) == branch, or_missing)
            else:
                self._conditions[child] = feature.beside(float(tree.threshold[node]), branch == 0, or_missing)
        return self._conditions[child]
