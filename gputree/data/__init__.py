"""From arrays and frames to tables, labels and cut points."""


class UnseenLevels(UserWarning):
    """A table in memory holds categories that training never saw."""

    def __init__(self, notice: str, column: object = None) -> None:
        super().__init__(notice)
        self.column = column
