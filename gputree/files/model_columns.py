"""A file's columns as a model learned them, for the commands and for a scan."""

from collections.abc import Mapping
from functools import partial
from operator import call

import pyarrow as pa

from gputree.core.threads import map_on_threads
from gputree.data.schema import Feature
from gputree.files.file_table import FileTable
from gputree.files.totals import Footing, footing_of, refuse_totals


class ModelColumns:
    """Takes each part of a text file once and in order, to notice a last row of sums."""

    def __init__(self, n_threads: int) -> None:
        self._n_threads, self._footings = n_threads, list[Footing]()

    def __call__(self, file: FileTable, features: Mapping[str, Feature]) -> pa.Table:
        names = list(features)
        tasks = [
            partial(file.read_as, *pair) for pair in zip(file.find(names), features.values(), strict=True)
        ]
        table = pa.table(map_on_threads(call, tasks, self._n_threads), names)
        if file.is_text:
            self._footings.append(footing_of(table))
        if file.may_end_in_totals:  # only a file's last part may
            footings, self._footings = self._footings, []
            refuse_totals(file.part_of or file.name, footings)
        return table
