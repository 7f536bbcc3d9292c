"""Every dtype by its role, and the limits that follow from them."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]

BIN = np.uint8  # a cell of the binned table
ROW = np.int32  # a row's position in the binned table
LABEL = np.uint16  # a class, as an index into `classes_`
SUM = np.int64  # a count, or a sum in fixed point
KEY = np.uint64  # a hash
NODE = np.int32  # a node's index in a tree

BYTE_VALUES = 256
MAX_BINS = BYTE_VALUES - 1  # one byte value is kept for "missing"
MAX_ROWS = 2**31 - 1
MAX_CLASSES = 4096  # every node and every histogram slot holds one sum per class
