"""Shapes and text placed in points, then scaled as one onto Matplotlib axes."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.font_manager import FontProperties
from matplotlib.patches import Patch, PathPatch
from matplotlib.path import Path
from matplotlib.textpath import text_to_path

FONT_SIZE, LINE_HEIGHT = 9.0, 12.0
MARGIN = 10.0
INK, MUTED = "#202124", "#5f6368"
# Screen fonts are hinted, and come out a little wider than they measure.
WIDTH_ALLOWANCE = 1.1


def text_width(text: str, bold: bool = False) -> float:
    font = FontProperties(size=FONT_SIZE, weight="bold" if bold else "normal")
    return WIDTH_ALLOWANCE * text_to_path.get_text_width_height_descent(text, font, ismath=False)[0]


class Canvas:
    """y runs downwards."""

    def __init__(self) -> None:
        self._patches: list[Patch] = []
        self._texts: list[tuple[float, float, str, dict[str, Any]]] = []
        self._right = self.bottom = 0.0

    def add(self, patch: Patch) -> None:
        self._patches.append(patch)
        extent = patch.get_path().get_extents(patch.get_patch_transform())
        self._reach(extent.x1, extent.y1)

    def line(self, points: list[tuple[float, float]], colour: str, width: float) -> None:
        self.add(PathPatch(Path(points), fill=False, edgecolor=colour, linewidth=width, zorder=width / 10))

    def write(
        self, x: float, y: float, text: str, colour: str = INK, bold: bool = False, at_end: bool = False
    ) -> None:
        """One line, centred on `y`, that begins at `x` or ends there."""
        style = {"color": colour, "weight": "bold" if bold else "normal", "ha": "right" if at_end else "left"}
        self._texts.append((x, y, text, style))
        self._reach(x if at_end else x + text_width(text, bold), y + LINE_HEIGHT / 2)

    @property
    def inches(self) -> tuple[float, float]:
        return (self._right + 2 * MARGIN) / 72, (self.bottom + 2 * MARGIN) / 72

    def draw_on(self, axes: Axes, font_size: float | None = None) -> Axes:
        """As large as the axes allow, or with text of up to this size."""
        room = np.array(axes.get_window_extent().size) / axes.figure.dpi
        scale = min(*room / self.inches, (font_size or np.inf) / FONT_SIZE)
        axes.set(xlim=(-MARGIN, 72 * room[0] / scale - MARGIN), ylim=(72 * room[1] / scale - MARGIN, -MARGIN))
        axes.set_axis_off()
        for patch in self._patches:
            patch.set_linewidth(patch.get_linewidth() * scale)
            axes.add_artist(patch)
        for x, y, text, style in self._texts:
            # A dollar sign in a name must not start a formula.
            axes.text(
                x,
                y,
                text,
                size=FONT_SIZE * scale,
                va="center_baseline",
                parse_math=False,
                usetex=False,
                **style,
            )
        return axes

    def _reach(self, x: float, y: float) -> None:
        self._right, self.bottom = max(self._right, x), max(self.bottom, y)
