"""What the commands share in talking to the user."""

import errno
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from gputree.core.progress import LOG


def notice(message: str) -> None:
    print(message, file=sys.stderr)


class _Notices(logging.Handler):
    """It looks standard error up for each line, since a progress bar stands in for it meanwhile."""

    def emit(self, record: logging.LogRecord) -> None:
        notice(record.getMessage())


@contextmanager
def showing_log() -> Iterator[None]:
    handler, level = _Notices(), LOG.level
    LOG.addHandler(handler)
    LOG.setLevel(logging.INFO)
    try:
        yield
    finally:
        LOG.setLevel(level)
        LOG.removeHandler(handler)


def size_of(model: Any) -> dict[str, int]:
    if hasattr(model, "tree_"):
        return {"trees": 1, "leaves": model.get_n_leaves(), "depth": model.get_depth()}
    ensemble = model._fitted().ensemble
    return {"trees": len(ensemble), "leaves": len(ensemble.leaf_rows), "depth": int(ensemble.depths.max())}


def size_in_words(size: dict[str, Any]) -> str:
    trees = "Tree" if size["trees"] == 1 else f"{size['trees']:,} trees"
    return f"{trees}: {size['leaves']:,} leaves, depth {size['depth']}"


def check_output(output: Path | None, *inputs: Path) -> None:
    """Refuse, before any long work, an output that would be lost or would destroy an input."""
    if output is None:
        return
    if output.is_dir():
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), str(output))
    if not output.parent.is_dir():
        raise ValueError(f"The folder {output.parent} does not exist.")
    read = [os.fstat(sys.stdin.fileno()) if path == Path("-") else path.stat() for path in inputs]
    if output.exists() and any(os.path.samestat(output.stat(), status) for status in read):
        raise ValueError(f"The output {output} would overwrite an input. Choose another name.")
