"""Launches kernels with arguments that are matched by name and checked, which CuPy does not do."""

from typing import Any

import numpy as np

from gputree.backends.cuda import tuning
from gputree.backends.cuda.device import Device, DeviceArray, Record
from gputree.backends.cuda.program import Program, Variable


class Launcher:
    """A kernel's parameters, and the fields of those that are records, take the values of their names.

    `standing` values go to every launch, and records made only of them are packed once. An array that a
    kernel can do without is given as None.
    """

    def __init__(self, device: Device, program: Program, **standing: Any) -> None:
        self.device, self.program, self._standing = device, program, standing
        self.max_blocks = device.multiprocessors * tuning.TUNING.blocks_per_multiprocessor
        self._packed: dict[str, Record] = {}

    def __getitem__(self, name: str) -> Any:
        return self._standing[name]

    def fields_of(self, *records: str) -> dict[str, Any]:
        """The standing values of some records, for a launcher of another program."""
        return {name: self._standing[name] for record in records for name in self._field_names(record)}

    def stand(self, **standing: Any) -> None:
        self._standing |= standing
        for record in list(self._packed):
            if not standing.keys().isdisjoint(self._field_names(record)):
                del self._packed[record]

    def per_block(self, kernel: str, n_blocks: int, shared_bytes: int = 0, **given: Any) -> None:
        threads, parameters = self.program.kernels[kernel]
        arguments = [self._argument(kernel, parameter, given) for parameter in parameters]
        if n_blocks:  # CuPy would run one block for a grid of none
            grid = int(n_blocks), threads, shared_bytes
            self.device.queue(self.device.launch, self.program.source, kernel, *grid, arguments)

    def per_thread(self, kernel: str, n_threads: int, **given: Any) -> None:
        self.per_block(kernel, -(-n_threads // self.program.kernels[kernel].threads), **given)

    def over_threads(self, kernel: str, most_items: int, **given: Any) -> None:
        """For a kernel that strides through its items, of which a thread takes one at a time."""
        self.per_block(kernel, self.blocks_for(most_items), **given)

    def over_warps(self, kernel: str, most_items: int, **given: Any) -> None:
        self.per_block(kernel, self.blocks_for(most_items * tuning.WARP_LANES), **given)

    def blocks_for(self, n_threads: int) -> int:
        return min(-(-n_threads // tuning.BLOCK_THREADS), self.max_blocks)

    def _argument(self, kernel: str, parameter: Variable, given: dict[str, Any]) -> Any:
        record = parameter.c_type
        if parameter.is_array or record not in self.program.records:
            return self._checked(kernel, parameter, given)
        if given and not given.keys().isdisjoint(self._field_names(record)):
            return self._record(kernel, record, given)
        if record not in self._packed:
            self._packed[record] = self._record(kernel, record, given)
        return self._packed[record]

    def _field_names(self, record: str) -> Any:
        return self.program.dtype(record).names

    def _record(self, kernel: str, record: str, given: dict[str, Any]) -> Record:
        values = [self._checked(kernel, field, given) for field in self.program.records[record]]
        fields = [self.device.pointer(own) if isinstance(own, DeviceArray) else own for own in values]
        packed = np.array([tuple(fields)], self.program.dtype(record, self.device.pointer_type))
        arrays = [value for value in values if isinstance(value, DeviceArray)]
        return Record(packed.view(f"V{packed.itemsize}"), arrays)

    def _checked(self, kernel: str, variable: Variable, given: dict[str, Any]) -> Any:
        value = given[variable.name] if variable.name in given else self._standing[variable.name]
        dtype = self.program.dtype(variable.c_type)
        if variable.is_array:
            if value is None:
                return self.device.empty((0,), dtype)
            if isinstance(value, DeviceArray) and value.dtype == dtype:
                return value
        elif isinstance(value, int | np.integer):
            return dtype.type(int(value))  # raises if it does not fit
        elif isinstance(value, float) and dtype == np.float64:
            return np.float64(value)
        wanted = f"a device array of {dtype}" if variable.is_array else f"a scalar of {dtype}"
        found = (
            f"{type(value).__name__} of {value.dtype}" if hasattr(value, "dtype") else type(value).__name__
        )
        raise TypeError(f"Argument '{variable.name}' of kernel {kernel} must be {wanted}, not {found}.")
