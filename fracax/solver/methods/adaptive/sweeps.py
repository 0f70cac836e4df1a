"""A global search along each coordinate, for as long as the objective acts as a sum over them.

After Brent-STEP (Baudis and Posik, 2015). A batch holds the centre, which joins every coordinate's
best position, and points that each move one coordinate of it to split an interval.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from fracax.solver.methods.archive import Archive
from fracax.solver.methods.participant import Context, Participant
from fracax.solver.numerics.batching import any_problem
from fracax.solver.numerics.packing import Number, as_floats
from fracax.solver.numerics.precision import rounding_error
from fracax.solver.problem.evaluation import Evaluations
from fracax.solver.problem.space import Space

_INTERVALS, _FEW = 320, 12  # For each coordinate.
_MOST_DIMS, _MOST_LANES_PER_DIMENSION = 1000, 8
_CLAIM = 1e4  # It waits only for descents.
_PATIENCE = 120  # Evaluations for each dimension.
_REACH = 0.8  # Of the first centre, in radii.
_WORTHWHILE = 1e-10  # The gain to aim for, as a share of the coordinate's range of heights.
_MARGIN = 0.1  # No split is nearer to an end than this share of the interval.
_SURPRISE = 0.1  # The objective is no sum if the centre misses its promised gain by this share.


class Intervals(NamedTuple):
    """Ends are in radii from the region's middle. Heights count from the first centre."""

    left: jax.Array
    right: jax.Array
    left_height: jax.Array  # NaN at the region's edge, which is not evaluated.
    right_height: jax.Array
    curvature: jax.Array  # Half that of the parabola through its ends and its parent's.


class Plan(NamedTuple):
    splits: Number  # So far. Infinite once it has given up.
    value: Number  # At the last centre.
    promised: Number  # What the next centre should gain on that.


class State(NamedTuple):
    intervals: jax.Array  # By field, coordinate and slot. A free slot has no width.
    centre: jax.Array
    lowest: jax.Array  # Each coordinate's height at the centre.
    plan: jax.Array
    slots: jax.Array  # For each pending split: its interval, and its position or NaN for none.
    positions: jax.Array


class Sweeps(Participant):
    name = "sweeps"

    def applies(self) -> bool:
        method = self.method
        fits = method.batch_size / _MOST_LANES_PER_DIMENSION <= method.dims <= _MOST_DIMS
        return method.descends and fits and not method.constrained

    def init(self, context: Context) -> State:
        space, lanes = context.space, self.method.batch_size - 1
        centre = space.somewhere(context.seed, "sweeps", _REACH) - space.middle
        centre = space.in_radii(centre).astype(float)
        one, zero = jnp.ones_like(centre), jnp.zeros_like(centre)
        whole = Intervals(-one, one, jnp.nan * one, jnp.nan * one, zero)
        halves = _split(whole, centre, zero).swapaxes(1, 2)
        return State(
            intervals=jnp.pad(halves, ((0, 0), (0, 0), (0, _INTERVALS - 2))),
            centre=centre,
            lowest=zero,
            plan=as_floats(Plan(0, jnp.nan, 0)),
            slots=jnp.zeros(lanes, jnp.int32),
            positions=jnp.zeros(lanes, float),
        )

    def claim(self, state: State, context: Context, since_improvement: jax.Array) -> jax.Array:
        has_room = Plan(*state.plan).splits < (_INTERVALS - 2) * self.method.dims
        is_due = has_room & (since_improvement < _PATIENCE * self.method.dims)
        return jnp.where(
            is_due & context.space.continuous.any() & context.space.is_ordered, _CLAIM, 0
        )

    def propose(self, state: State, context: Context) -> tuple[State, jax.Array]:
        space, (axes, free) = context.space, self._places(state)
        # Most objectives are no sums, and never use more than the first few slots.
        slots, positions = jax.lax.cond(
            any_problem(context.is_wanted & (free[-1] > _FEW)),
            lambda: _choose(space, state, axes, _INTERVALS),
            lambda: _choose(space, state, axes, _FEW),
        )
        moved = jnp.where(self._moves(axes, positions), positions[None], state.centre[:, None])
        offsets = jnp.column_stack([state.centre, moved]).astype(space.dtype)
        points = space.middle[:, None] + space.radius[:, None] * offsets
        return state._replace(slots=slots, positions=positions), points

    def update(
        self, state: State, context: Context, evaluations: Evaluations, since_improvement: jax.Array
    ) -> tuple[State, Archive]:
        (axes, free), positions, values = (
            self._places(state),
            state.positions,
            evaluations.scored.value,
        )
        heights = state.lowest[axes] + (values[1:] - values[0])
        halves = _split(Intervals(*state.intervals[:, axes, state.slots]), positions, heights)
        is_split = ~jnp.isnan(positions) & context.is_wanted
        slots = jnp.where(is_split[None], jnp.stack([state.slots, free]), _INTERVALS)
        intervals = state.intervals.at[:, axes[None], slots].set(halves, mode="drop")

        offers = jnp.where(self._moves(axes, positions), heights[None], jnp.inf)
        lowest = jnp.fmin(state.lowest, offers.min(axis=1))
        centre = jnp.where(lowest < state.lowest, positions[offers.argmin(axis=1)], state.centre)

        plan = Plan(*state.plan)
        rounding = rounding_error(jnp.abs(values[0]) - state.lowest.sum())
        surprise = jnp.abs(plan.value - plan.promised - values[0]) - 4 * rounding
        gives_up = (surprise > _SURPRISE * plan.promised) | ~jnp.isfinite(values[0])
        splits = jnp.where(gives_up, jnp.inf, plan.splits + len(axes))
        after = as_floats(Plan(splits, values[0], jnp.sum(state.lowest - lowest)))
        return State(intervals, centre, lowest, after, state.slots, positions), context.archive

    def undo_unless(self, is_wanted: jax.Array, new: State, old: State) -> State:
        """The intervals are too many to copy, so `update` writes them only where it is wanted."""
        return State(new.intervals, *super().undo_unless(is_wanted, new[1:], old[1:]))

    def _places(self, state: State) -> tuple[jax.Array, jax.Array]:
        """For each split of the batch: its coordinate, and a free slot for its second half."""
        first = Plan(*state.plan).splits.astype(jnp.int32)
        numbers = first + jnp.arange(len(state.slots), dtype=jnp.int32)
        return numbers % self.method.dims, 2 + numbers // self.method.dims

    def _moves(self, axes: jax.Array, positions: jax.Array) -> jax.Array:
        """By coordinate and split."""
        is_own = jnp.arange(self.method.dims, dtype=jnp.int32)[:, None] == axes[None]
        return is_own & ~jnp.isnan(positions)[None]


def _choose(space: Space, state: State, axes: jax.Array, count: int) -> tuple[jax.Array, jax.Array]:
    """For each split: one of its coordinate's first `count` slots, and a position in it."""
    intervals = Intervals(*state.intervals[:, axes, :count])
    difficulty, positions = _assess(intervals, state.lowest[axes, None])
    # Between two whole numbers there is nothing to find.
    finest = jnp.where(space.continuous, 0, 1 / space.radius)[axes, None]
    difficulty = jnp.where(intervals.right - intervals.left > finest, difficulty, jnp.inf)

    # Lanes that share a coordinate take its easiest interval, its second easiest, and so on.
    lanes = np.arange(len(axes), dtype=np.int32)
    easiest = jax.lax.top_k(-difficulty, math.ceil(len(axes) / space.dims))[1]
    slots = easiest[lanes, lanes // space.dims]
    return slots, jnp.where(difficulty[lanes, slots] < jnp.inf, positions[lanes, slots], jnp.nan)


def _assess(intervals: Intervals, lowest: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The curvature that each interval would need to hold a better point, and where to split it.

    One whose parabola has that much comes first, and is split at its vertex.
    """
    left, right, *heights, curvature = intervals
    first, second = (jnp.where(jnp.isnan(a), b, a) - lowest for a, b in (heights, heights[::-1]))
    width = right - left
    highest = jnp.max(first, 1, keepdims=True, where=(width > 0) & (first < jnp.inf), initial=0)
    aim = _WORTHWHILE * highest
    needed = ((jnp.sqrt(first + aim) + jnp.sqrt(second + aim)) / width) ** 2
    vertex = jnp.clip(0.5 + (first - second) / (2 * curvature * width**2), _MARGIN, 1 - _MARGIN)
    promises = (curvature > needed) & (curvature < jnp.inf)
    difficulty = jnp.where(promises, -curvature / needed, needed)
    return difficulty, left + width * jnp.where(promises, vertex, 0.5)


def _split(old: Intervals, position: jax.Array, height: jax.Array) -> jax.Array:
    """The two halves, by field and half."""
    before = (height - old.left_height) / (position - old.left)
    after = (old.right_height - height) / (old.right - position)
    curvature = (after - before) / (old.right - old.left)
    left = Intervals(old.left, position, old.left_height, height, curvature)
    right = Intervals(position, old.right, height, old.right_height, curvature)
    return jnp.stack([jnp.stack(left), jnp.stack(right)], axis=1)
