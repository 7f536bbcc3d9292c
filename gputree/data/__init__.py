"""From arrays and frames to tables, labels and cut points."""


class UnseenLevels(UserWarning):
    """A table in memory holds categories that training never saw."""
