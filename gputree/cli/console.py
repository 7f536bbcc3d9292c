"""What the commands share in talking to the user."""

import errno
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gputree.core.atomic_file import replacing
from gputree.core.progress import LOG


def notice(message: str) -> None:
    print(message, file=sys.stderr)


class _Notices(logging.Handler):
    """It looks standard error up for each line, since a progress bar stands in for it meanwhile."""

    def emit(self, record: logging.LogRecord) -> None:
        notice(record.getMessage())


@contextmanager
def showing_log(is_wanted: bool) -> Iterator[None]:
    handler, level = _Notices(), LOG.level
    if is_wanted:
        LOG.addHandler(handler)
        LOG.setLevel(logging.INFO)
    try:
        yield
    finally:
        LOG.setLevel(level)
        LOG.removeHandler(handler)


def write_output(output: Path, content: str | bytes) -> None:
    with replacing(output) as stream:
        stream.write(content.encode() if isinstance(content, str) else content)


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
