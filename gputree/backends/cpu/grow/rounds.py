"""A round of boosting, as one call of compiled code: derivatives, trees, their steps and the new scores."""

from gputree.backends.cpu.grow.assembly import (
    NODES,
    Assembly,
    EnsembleArrays,
    list_levels,
    pack_tree,
    write_tree,
)
from gputree.backends.cpu.grow.bags import Bagging
from gputree.backends.cpu.grow.books import N_NODES
from gputree.backends.cpu.grow.derivatives import Scoring, differentiate
from gputree.backends.cpu.grow.renewal import Renewal
from gputree.backends.cpu.grow.routing import Routing, add_to_listed_rows
from gputree.backends.cpu.grow.vector_leaves import VectorScoring, sum_leaves, take_newton_steps
from gputree.backends.cpu.grow.watching import Walking
from gputree.backends.cpu.grow.waves import Waves, grow_tree
from gputree.backends.cpu.native.intrinsics import address, at, bit_length, call_step
from gputree.backends.cpu.native.jit import inline
from gputree.backends.cpu.native.routines import RareRoutines, routine
from gputree.backends.cpu.native.structs import Ints, Key, Record, Struct
from gputree.backends.cpu.native.team import Crew, is_cancelled, lock, share, unlock
from gputree.core.hashing import mix
from gputree.core.rounds import (
    EXPONENT_STATISTICS,
    INFINITE_EXPONENT,
    LARGEST_EXPONENT,
    scale_exponent,
    scaled_min_weight,
    scaled_penalty,
)
from gputree.core.types import KEY
from gputree.model.tree import NO_CHILD

FOR_VECTOR_LEAVES = RareRoutines()


class Planting(Struct):
    """What grows a round's trees, one at a time."""

    waves: Waves
    bagging: Bagging
    assembly: Assembly
    routing: Routing
    # Addresses of routines that most fits need not compile, or 0.
    renew: int
    renewal: Renewal
    route: int
    watch: int
    walking: Walking


class RoundState(Record):
    first_tree: int  # through all rounds, with those of a warm start
    has_overflowed: int


class Round(Struct):
    crew: Crew  # whose threads take whole trees
    scoring: Scoring
    has_vector_leaves: bool
    vectors: VectorScoring
    plantings: Planting
    packed: EnsembleArrays
    is_packing: Ints  # a lock
    state: RoundState
    key: Key
    first_column: int
    has_hessians: bool
    learning_rate: float
    max_step: float
    l2: float
    l1: float
    min_hessian: float


@routine
def grow_round(round_: Round) -> None:
    scoring = round_.scoring
    if not differentiate(scoring):
        return
    of_hessians, of_gradients = scoring.pooled, at(scoring.pooled, EXPONENT_STATISTICS)
    if max(of_hessians[LARGEST_EXPONENT], of_gradients[LARGEST_EXPONENT]) >= INFINITE_EXPONENT:
        round_.state.has_overflowed = True
        return
    row_bits = bit_length(scoring.n_rows)
    weight_exponent = scale_exponent(of_hessians, row_bits) if round_.has_hessians else 0
    gradient_exponent = scale_exponent(of_gradients, row_bits)
    for thread in range(round_.crew.n_threads):
        scale = round_.plantings[thread].bagging.growth.rules.scale
        scale.weight_exponent, scale.value_exponent = weight_exponent, gradient_exponent - weight_exponent
        scale.min_weight = scaled_min_weight(round_.min_hessian, weight_exponent)
        scale.l2, scale.l1 = (
            scaled_penalty(round_.l2, weight_exponent),
            scaled_penalty(round_.l1, gradient_exponent),
        )
    share(round_.crew, address(_tree_step), address(round_), scoring.n_trees)
    round_.state.first_tree += scoring.n_trees


@routine
def _tree_step(round_: Round, thread: int, tree: int) -> None:
    planting = round_.plantings[thread]
    bagging, assembly, routing = planting.bagging, planting.assembly, planting.routing
    bagging.keys[0] = mix(round_.key ^ mix(KEY(round_.state.first_tree + tree)))
    bagging.first_tree[0], routing.target.first_score = tree, tree * round_.scoring.n_rows
    if not grow_tree(planting.waves, bagging):
        return
    list_levels(assembly)
    if not write_tree(assembly):
        return
    n_nodes = assembly.books.counters[N_NODES]
    if not routing.notes_leaves:
        _shrink_steps(round_, planting)
    if planting.route:
        call_step(planting.route, address(routing), 0, 0)
    else:
        add_to_listed_rows(routing, n_nodes)
    if planting.renew:
        call_step(planting.renew, address(planting.renewal), n_nodes, 0)
    if round_.has_vector_leaves:
        if not _step_vector_leaves(round_, planting):
            return
    elif planting.renew:
        _shrink_steps(round_, planting)
        for row in range(0 if is_cancelled(round_.crew) else round_.scoring.n_rows):
            routing.scores[row] += routing.steps[routing.leaves[row]]
    if planting.watch:
        call_step(
            planting.watch, address(planting.walking), assembly.sizes[NODES], round_.first_column + tree
        )
    if is_cancelled(round_.crew):
        return
    lock(round_.crew, round_.is_packing)
    round_.state.has_overflowed |= not pack_tree(assembly, round_.packed, round_.first_column + tree)
    unlock(round_.is_packing)


@inline
def _shrink_steps(round_: Round, planting: Planting) -> None:
    """The leaves' final values, in the written tree and in the routing's `steps`."""
    tree, steps = planting.assembly.tree, planting.routing.steps
    for place in range(planting.assembly.sizes[NODES]):
        index = planting.assembly.order[place]
        if tree.children_left[place] == NO_CHILD:
            step = steps[index] if planting.renew else tree.value[place]
            tree.value[place] = steps[index] = _shrunk(round_, step)


@FOR_VECTOR_LEAVES.routine
def _step_vector_leaves(round_: Round, planting: Planting) -> bool:
    """The same for vector leaves, once routing has noted each row's. False if it was cancelled."""
    vectors, assembly = round_.vectors, planting.assembly
    tree, n_outputs = assembly.tree, assembly.n_values
    if not (planting.renew or sum_leaves(vectors)):
        return False
    for place in range(assembly.sizes[NODES]):
        if tree.children_left[place] == NO_CHILD:
            index = assembly.order[place]
            if not planting.renew:
                take_newton_steps(vectors, index)
            steps, values = at(vectors.steps, index * vectors.width), at(tree.value, place * n_outputs)
            for output in range(n_outputs):
                values[output] = steps[output] = _shrunk(round_, steps[output])
    return True


@inline
def _shrunk(round_: Round, step: float) -> float:
    return round_.learning_rate * min(max(step, -round_.max_step), round_.max_step) + 0.0
