"""What the commands share in talking to the user."""

import errno
import os
import sys
from pathlib import Path
from typing import Any


def notice(message: str) -> None:
    print(message, file=sys.stderr)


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
