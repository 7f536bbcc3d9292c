"""Where a large CSV file can be cut without parsing it."""

import mmap
import re
from pathlib import Path

# A part ends at the first row's end in the last eighth of a block, so that the last part is never short.
LINE_SEARCH_SHARE = 8
# The first line end that follows a cell with something in it.
FILLED_LINE_END = re.compile(rb"[^\s,;|][ \t,;|]*\r?\n")


def row_bounds(path: Path, first: int, separator: str, part_bytes: int) -> list[int]:
    """Places between rows, about `part_bytes` apart, and outside quoted cells."""
    # A quotation mark within a cell, as in 5" nail, opens nothing.
    before = b"[\\r\\n" + re.escape(separator.encode()) + b"]"
    at_start = b"(?:^|(?<=%b)|(?<=%b ))" % (before, before)
    closed = re.compile(b'(?:[^"]++|%b"(?:[^"]++|"")*+"|(?!%b)")*+' % (at_start, at_start))
    bounds, size, n_bytes = [first], part_bytes, path.stat().st_size
    while (end := bounds[-1] + size) < n_bytes:
        text, start, bound = mapped(path), end - size // LINE_SEARCH_SHARE, None
        outside = bounds[-1] if text.find(b'"', bounds[-1], end) >= 0 else start
        while start >= 0 and not bound and (line_end := FILLED_LINE_END.search(text, start, end)):
            outside = closed.match(text, outside, line_end.end()).end()  # type: ignore[union-attr]
            bound, start = (
                outside if outside == line_end.end() else None,
                text.find(b'"', line_end.end(), end),
            )
        size = part_bytes if bound else 2 * size
        bounds += [bound] if bound else []
    return [*bounds, n_bytes]


def mapped(path: Path) -> mmap.mmap:
    """Anew for each part, so that its pages are let go."""
    with path.open("rb") as stream:
        return mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
