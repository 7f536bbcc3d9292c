"""A node's order of features."""

from gputree.backends.cpu.routines import routine
from gputree.backends.cpu.structs import Ints, Key
from gputree.core.hashing import SHUFFLE_ROUNDS, mix, rotated, swapped_or_not
from gputree.core.types import KEY

# A round is one long chain of multiplications. So many positions side by side fill the processor.
DRAW_LANES = 4


@routine
def draw_features(node_key: Key, first: int, end: int, n_features: int, order: Ints) -> int:
    """Enter `drawn_feature` for a range of positions, and maybe a few more. Returns where they end."""
    limit = KEY(n_features)
    while first < end:
        round_key, last = node_key, n_features - 1
        a, b = rotated(node_key, KEY(first), limit), rotated(node_key, KEY(min(first + 1, last)), limit)
        c = rotated(node_key, KEY(min(first + 2, last)), limit)
        d = rotated(node_key, KEY(min(first + 3, last)), limit)
        for _ in range(SHUFFLE_ROUNDS):
            round_key = mix(round_key)
            a, b = swapped_or_not(round_key, a, limit), swapped_or_not(round_key, b, limit)
            c, d = swapped_or_not(round_key, c, limit), swapped_or_not(round_key, d, limit)
        order[first], order[first + 1], order[first + 2], order[first + 3] = a, b, c, d
        first += DRAW_LANES
    return first
