"""Several positions of a node's random order of features at once."""

import numpy as np

from gputree.backends.cpu.intrinsics import Pointer
from gputree.backends.cpu.jit import subroutine
from gputree.core.hashing import SHUFFLE_ROUNDS, mix, rotated, swapped_or_not
from gputree.core.types import KEY

# A round is one long chain of multiplications. So many positions side by side fill the processor.
DRAW_LANES = 8


@subroutine
def draw_features(node_key: np.uint64, first_position: int, n_features: int, features: Pointer) -> None:
    """`drawn_feature` for DRAW_LANES positions. Those past the last feature mean nothing."""
    limit = KEY(n_features)
    for lane in range(DRAW_LANES):
        features[lane] = rotated(node_key, KEY(min(first_position + lane, n_features - 1)), limit)
    for _ in range(SHUFFLE_ROUNDS):
        node_key = mix(node_key)
        for lane in range(DRAW_LANES):
            features[lane] = swapped_or_not(node_key, KEY(features[lane]), limit)
