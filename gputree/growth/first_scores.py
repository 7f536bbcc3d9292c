"""The best constant scores where no formula gives them: with offsets, for quantiles, and for a user's loss.

They are the values of lone leaves, found from the same integer sums as any other leaf's.
"""

import numpy as np

from gputree.backends.protocol import Trainer
from gputree.backends.renewal import renewed
from gputree.core.bags import Bags
from gputree.core.losses import Objective, SquaredError
from gputree.core.records import SearchRules
from gputree.core.rounds import scale_of
from gputree.core.targets import derived_targets
from gputree.core.types import KEY, Array
from gputree.data.cuts import Bins
from gputree.model.ensemble import constant_step

MAX_NEWTON_STEPS = 60
# Near the precision of the rounded gradients.
TOLERANCE = 2.0**-22
# With true hessians, a move changes the next step by about its own length. Under this share, steps creep.
CREEPING_SHARE = 0.1


def best_constants(backend: Trainer, bins: Bins, objective: Objective, rules: SearchRules) -> Array:
    """For each tree of a round. The search starts from the objective's baseline."""
    loss, constants, targets = objective.loss, objective.baseline, derived_targets(objective.has_hessians)
    grower = backend.grower(bins, targets, rules, len(constants), 1)
    scores, all_rows = grower.keep_scores(objective), Bags(np.zeros(len(constants), KEY))

    def newton_steps() -> Array:
        scale = scale_of(scores.differentiate(), objective.n_rows, objective.has_hessians, 0.0, 0.0, 0.0)
        scores.round_derivatives(scale.weight_exponent, scale.gradient_exponent)
        return np.ldexp(
            targets.channels.mean(grower.start_trees(all_rows, rules), 0.0), -scale.value_exponent
        )

    steps = newton_steps()
    if loss.leaf_quantile:
        return (
            constants
            + renewed(constant_step(steps, constants, loss.link), scores, objective, 1.0).entry_value
        )
    # Far from the best constant a step can overshoot, so it keeps within twice the last one. Or it can
    # creep: then the last one is doubled or, once a constant beyond the best is known, the gap is halved.
    beyond = np.full(len(constants), np.nan)
    taken = steps if isinstance(loss, SquaredError) else np.clip(steps, -1.0, 1.0)
    for _ in range(MAX_NEWTON_STEPS):
        constants = constants + taken
        if (np.abs(taken) <= TOLERANCE * np.maximum(np.abs(constants), 1.0)).all():
            break
        scores.add(constant_step(taken, constants, loss.link))
        last_steps, steps = steps, newton_steps()
        goes_on = np.sign(steps) == np.sign(taken)
        reach = np.where(goes_on, 2.0, 0.5) * np.abs(taken)
        creeps = np.abs(steps - last_steps) < CREEPING_SHARE * np.abs(taken)
        beyond = np.where(goes_on, beyond, constants - taken)
        leap = np.where(np.isnan(beyond), 2.0 * taken, (beyond - constants) / 2)
        taken = np.where(creeps, leap, np.clip(steps, -reach, reach))
    return constants
