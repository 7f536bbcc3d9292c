"""Two ways to lay a tree out from left to right. Each subtree gets a band of its own, so nothing overlaps."""

import textwrap
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from matplotlib.colors import to_rgba
from matplotlib.patches import Circle, FancyBboxPatch, Polygon, Rectangle

from gputree.explain.canvas import INK, LINE_HEIGHT, MUTED, Canvas, text_width
from gputree.explain.conditions import Wording
from gputree.explain.describer import Describer
from gputree.explain.outline import (
    CLASS_COLOURS,
    MAX_LEVELS_SHOWN,
    OTHER_COLOUR,
    Shown,
    captions,
    class_colours,
    percent,
    short,
    verdict,
)

WRAP_CHARACTERS = 36
PAD, BAR_HEIGHT, ROW_GAP, COLUMN_GAP, SYMBOL = 5.0, 6.0, 7.0, 26.0, 6.0
MAX_OUTCOMES = 5
CORNER, MAX_TINT = 3, 0.35
BORDER, HIGHLIGHT, HIGHLIGHT_FILL = "#b0b5ba", "#c5221f", "#fdf1f0"
GOES_ON = "splits further"
# Non-breaking spaces keep a sign with its value.
WORDING = Wording(
    short, MAX_LEVELS_SHOWN, at_most="≤\u00a0", above=">\u00a0", or_missing="\u00a0*", or_unseen=""
)


def _centres(shown: list[Shown], height_of: Callable[[Shown], float], top: float) -> dict[Shown, float]:
    """Each node's y: between its children's, as far as its band allows."""
    band: dict[Shown, float] = {}
    for entry in reversed(shown):
        band[entry] = max(height_of(entry) + ROW_GAP, sum(band[child] for child in entry.children))
    start = {shown[0]: top}
    for entry in shown:
        y = start[entry] + (band[entry] - sum(band[child] for child in entry.children)) / 2
        for child in entry.children:
            start[child], y = y, y + band[child]
    centre: dict[Shown, float] = {}
    for entry in reversed(shown):
        ends = [centre[child] for child in entry.children[:1] + entry.children[-1:]]
        half, wanted = (height_of(entry) + ROW_GAP) / 2, sum(ends) / 2 if ends else start[entry]
        centre[entry] = min(max(wanted, start[entry] + half), start[entry] + band[entry] - half)
    return centre


def _by_depth(shown: list[Shown], width_of: Callable[[Shown], float]) -> np.ndarray:
    widths = np.zeros(shown[-1].depth + 1)
    np.maximum.at(widths, [entry.depth for entry in shown], [width_of(entry) for entry in shown])
    return widths


class Look(NamedTuple):
    filled: bool = False
    rounded: bool | None = None  # None leaves it to the style


class _Drawing:
    def __init__(self, describer: Describer, shown: list[Shown], path: list[int], look: Look) -> None:
        self.look = look
        self.describer, self.shown, self.path, self.canvas = describer, shown, set(path), Canvas()
        self.classes, self.colours = describer.model.classes, class_colours(describer.model)

    def condition_lines(self, entry: Shown, with_name: bool) -> list[str]:
        if entry.condition is None:
            return ["All rows"] if with_name else []
        words = entry.condition.words(WORDING, with_name)
        return textwrap.wrap(words, WRAP_CHARACTERS, break_on_hyphens=False) or [""]

    def connect(self, child: Shown, points: list[tuple[float, float]]) -> None:
        self.canvas.line(points, *((HIGHLIGHT, 2.0) if child.node in self.path else (BORDER, 1.0)))

    def with_footnote(self) -> Canvas:
        lines = captions(self.describer)
        if len(self.shown) > 1:
            unseen = " and unseen categories" if self.describer.model.schema.is_categorical.any() else ""
            lines.insert(0, f"* Missing values{unseen} also go this way.")
        top = self.canvas.bottom
        for number, line in enumerate(lines, 1):
            self.canvas.write(0, top + number * LINE_HEIGHT, line, MUTED)
        return self.canvas

    def branch_out(
        self, entry: Shown, x: float, bend: float, lefts: np.ndarray, centre: dict[Shown, float]
    ) -> None:
        """From a node's right edge: lines to its children, or the mark that it has some."""
        y = centre[entry]
        for child in entry.children:
            self.connect(
                child, [(x, y), (bend, y), (bend, centre[child]), (lefts[child.depth], centre[child])]
            )
        if entry.goes_on:
            for step in range(3):
                self.canvas.add(Circle((x + 6 + 5 * step, y), 1.2, color=MUTED, linewidth=0))
            self.canvas.write(x + 22, y, GOES_ON, MUTED)

    def tint(self, node: int) -> tuple[float, float, float, float]:
        """Its class's colour, stronger the purer it is, or one that is stronger the higher its mean."""
        values = self.describer.tree.value[:, 0]
        if self.classes is not None:
            return to_rgba(self.colours[self.describer.label(node)], MAX_TINT * values[node].max())
        lowest, highest = values.min() / 2, values.max() / 2
        return to_rgba(CLASS_COLOURS[0], MAX_TINT * (values[node, 0] / 2 - lowest) / (highest - lowest or 1))

    def box(self, entry: Shown, x: float, y: float, width: float, height: float, is_rounded: bool) -> None:
        edge, fill = BORDER if is_rounded else INK, to_rgba("white")
        if entry.node in self.path:
            edge, fill = HIGHLIGHT, to_rgba(HIGHLIGHT_FILL)
        if self.look.filled:
            fill = self.tint(entry.node)
        style = f"round,pad=0,rounding_size={CORNER if is_rounded else 0}"
        self.canvas.add(
            FancyBboxPatch(
                (x, y - height / 2), width, height, style, edgecolor=edge, facecolor=fill, linewidth=1
            )
        )


class Boxes(_Drawing):
    """A box per node: its condition, a bar of its class shares or mean, and its prediction."""

    def draw(self) -> Canvas:
        headings = {entry: self.condition_lines(entry, with_name=True) for entry in self.shown}
        verdicts = {entry: verdict(self.describer, entry.node) for entry in self.shown}

        def height_of(entry: Shown) -> float:
            return (len(headings[entry]) + 1) * LINE_HEIGHT + BAR_HEIGHT + 3 * PAD

        def width_of(entry: Shown) -> float:
            bottom = text_width(verdicts[entry][0], bold=True) + 2 * PAD + text_width(verdicts[entry][1])
            return max(bottom, *map(text_width, headings[entry])) + 2 * PAD

        widths = _by_depth(self.shown, width_of)
        lefts = np.cumsum(widths + COLUMN_GAP) - widths - COLUMN_GAP
        centre = _centres(self.shown, height_of, top=self._legend(max(lefts[-1] + widths[-1], 300)))
        means = self.describer.tree.value[[entry.node for entry in self.shown], 0, 0]
        for entry in self.shown:
            x, y, width = lefts[entry.depth], centre[entry], widths[entry.depth]
            self.box(entry, x, y, width, height_of(entry), is_rounded=self.look.rounded is not False)
            line_y = y - height_of(entry) / 2 + PAD + LINE_HEIGHT / 2
            for line in headings[entry]:
                self.canvas.write(x + PAD, line_y, line)
                line_y += LINE_HEIGHT
            self._bar(entry.node, x + PAD, line_y - LINE_HEIGHT / 2 + PAD / 2, width - 2 * PAD, means)
            line_y += BAR_HEIGHT + PAD
            self.canvas.write(x + PAD, line_y, verdicts[entry][0], bold=True)
            self.canvas.write(x + width - PAD, line_y, verdicts[entry][1], MUTED, at_end=True)
            self.branch_out(entry, x + width, x + width + COLUMN_GAP / 2, lefts, centre)
        return self.with_footnote()

    def _bar(self, node: int, x: float, y: float, width: float, means: np.ndarray) -> None:
        def part(start: float, share: float, colour: str) -> None:
            self.canvas.add(
                Rectangle((x + start * width, y), share * width, BAR_HEIGHT, facecolor=colour, linewidth=0)
            )

        value = self.describer.row_shares(node)
        if self.classes is None:
            # Halved first, so that the range of huge means stays finite.
            lowest, highest = min(means.min(), 0) / 2, max(means.max(), 0) / 2
            part(0, 1, "#e8eaed")
            part(
                -lowest / (highest - lowest or 1),
                value[0] / 2 / (highest - lowest or 1),
                CLASS_COLOURS[int(value[0] < 0)],
            )
            return
        part(0, 1, OTHER_COLOUR)
        coloured = [
            index for index, colour in enumerate(self.colours) if colour != OTHER_COLOUR and value[index]
        ]
        for index, end in zip(coloured, np.cumsum(value[coloured]), strict=True):
            part(end - value[index], value[index], self.colours[index])

    def _legend(self, width: float) -> float:
        """Returns the height that it takes."""
        if self.classes is None:
            return 0.0
        entries = [
            (short(label), colour)
            for label, colour in zip(self.describer.class_names, self.colours, strict=True)
            if colour != OTHER_COLOUR
        ]
        if len(entries) < len(self.classes):
            entries.append(("other classes", OTHER_COLOUR))
        x = y = 0.0
        for label, colour in entries:
            if x and x + text_width(label) + 12 > width:
                x, y = 0.0, y + LINE_HEIGHT
            self.canvas.add(Rectangle((x, y + 2), 8, 8, facecolor=colour, linewidth=0))
            self.canvas.write(x + 12, y + LINE_HEIGHT / 2, label)
            x += text_width(label) + 26
        return y + LINE_HEIGHT + ROW_GAP


class Classic(_Drawing):
    """Rectangles for decisions, circles for a leaf's class shares, and triangles for outcomes."""

    def draw(self) -> Canvas:
        labels = {entry: self.condition_lines(entry, with_name=False) for entry in self.shown}
        outcomes = {entry: self._outcomes(entry) for entry in self.shown}
        box_height = LINE_HEIGHT + 2 * PAD

        def height_of(entry: Shown) -> float:
            # A label stands above its line, which runs through the middle of the band.
            return max(
                2 * len(labels[entry]) * LINE_HEIGHT + 2, len(outcomes[entry]) * (LINE_HEIGHT + 4), box_height
            )

        def decision_width(entry: Shown) -> float:
            return (
                text_width(self._question(entry), bold=True) + 2 * PAD
                if entry.children or entry.goes_on
                else 0.0
            )

        label_widths = (
            _by_depth(self.shown, lambda entry: max(map(text_width, labels[entry]), default=-2 * PAD))
            + 2 * PAD
        )
        box_widths = _by_depth(self.shown, decision_width)
        lefts = np.cumsum(label_widths + box_widths + COLUMN_GAP / 2) - box_widths - COLUMN_GAP / 2
        centre = _centres(self.shown, height_of, top=0.0)
        for entry in self.shown:
            x, y = lefts[entry.depth], centre[entry]
            for rank, line in enumerate(reversed(labels[entry])):
                self.canvas.write(
                    x - label_widths[entry.depth] + PAD, y - (rank + 0.5) * LINE_HEIGHT - 1, line
                )
            if width := decision_width(entry):
                self.box(entry, x, y, width, box_height, is_rounded=bool(self.look.rounded))
                self.canvas.write(x + PAD, y, self._question(entry), bold=True)
            self.branch_out(entry, x + width, x + box_widths[entry.depth] + COLUMN_GAP / 2, lefts, centre)
            self._draw_outcomes(entry, x, y, outcomes[entry])
        return self.with_footnote()

    def _question(self, entry: Shown) -> str:
        return short(self.describer.names[self.describer.tree.feature[entry.node]])

    def _outcomes(self, entry: Shown) -> list[tuple[str, str, str]]:
        """A leaf's outcomes, likeliest first: each one's name, its note and its colour."""
        if entry.children or entry.goes_on:
            return []
        first = verdict(self.describer, entry.node)
        if self.classes is None:
            return [(*first, CLASS_COLOURS[0])]
        shares = self.describer.tree.value[entry.node, 0]
        order = np.argsort(-shares, kind="stable")[: np.count_nonzero(shares)]
        shown, rest = order[1:MAX_OUTCOMES].tolist(), order[MAX_OUTCOMES:].tolist()
        others = [
            (short(self.describer.class_names[own]), self._share(entry.node, [own]), self.colours[own])
            for own in shown
        ]
        if rest:
            others.append(("other classes", self._share(entry.node, rest), OTHER_COLOUR))
        return [(*first, self.colours[order[0]]), *others]

    def _share(self, node: int, labels: list[int]) -> str:
        bases = [self.describer.basis(node, label) for label in labels]
        share = percent(sum(own.share for own in bases))
        if not (origin := max(own.origin for own in bases)):
            return share
        if bases[0].n_of_class is None:
            return f"{origin} {share}"
        return f"{percent(self.describer.row_shares(node)[labels].sum())}; {origin} {share}"

    def _draw_outcomes(self, entry: Shown, x: float, y: float, outcomes: list[tuple[str, str, str]]) -> None:
        is_chance = len(outcomes) > 1
        if is_chance:
            edge = HIGHLIGHT if entry.node in self.path else INK
            self.canvas.add(Circle((x + SYMBOL, y), SYMBOL, edgecolor=edge, facecolor="white", linewidth=1))
        tip = x + 6 * SYMBOL * is_chance
        for rank, (name, note, colour) in enumerate(outcomes):
            level = y + (rank - (len(outcomes) - 1) / 2) * (LINE_HEIGHT + 4)
            if is_chance:
                self.connect(entry, [(x + 2 * SYMBOL, y), (tip, level)])
            corners = [(tip, level), (tip + 2 * SYMBOL, level - SYMBOL), (tip + 2 * SYMBOL, level + SYMBOL)]
            self.canvas.add(Polygon(corners, facecolor=colour, linewidth=0))
            self.canvas.write(tip + 2 * SYMBOL + PAD, level, name, bold=not rank)
            self.canvas.write(
                tip + 2 * SYMBOL + 2 * PAD + text_width(name, bold=not rank), level, note, MUTED
            )


STYLES: dict[str, type[Boxes] | type[Classic]] = {"boxes": Boxes, "classic": Classic}
