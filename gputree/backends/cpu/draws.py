"""A node's order of features."""

from gputree.backends.cpu.intrinsics import at
from gputree.backends.cpu.routines import routine
from gputree.backends.cpu.structs import Ints, Key
from gputree.core.hashing import SHUFFLE_ROUNDS, mix, rotated, swapped_or_not
from gputree.core.types import KEY

# A round is one long chain of multiplications. So many positions side by side fill the processor.
DRAW_LANES = 8


@routine
def draw_features(node_key: Key, first: int, end: int, n_features: int, order: Ints) -> int:
    """Enter `drawn_feature` for a range of positions, and maybe a few more. Returns where they end."""
    limit = KEY(n_features)
    while first < end:
        features, round_key = at(order, first), node_key
        for lane in range(DRAW_LANES):
            features[lane] = rotated(node_key, KEY(min(first + lane, n_features - 1)), limit)
        for _ in range(SHUFFLE_ROUNDS):
            round_key = mix(round_key)
            for lane in range(DRAW_LANES):
                features[lane] = swapped_or_not(round_key, KEY(features[lane]), limit)
        first += DRAW_LANES
    return first
