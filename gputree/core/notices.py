"""Notices on standard error. The logger "gputree" controls them."""

import logging
from functools import cache


@cache
def announce_compilation(message: str) -> None:
    """Explain a wait, once per process."""
    logging.getLogger("gputree").warning(message)
