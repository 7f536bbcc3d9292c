"""A tree as a CASE expression."""

from collections.abc import Sequence

from gputree.export.sql_inputs import Input
from gputree.model.tree import NO_CHILD, Tree, branch_of_bin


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
