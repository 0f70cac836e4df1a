"""The options of `swarm_loss` that shape its program, checked."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from fracax.loss import smoothing
from fracax.loss.probing import Plan
from fracax.solver.methods.published.participant import LEAPFROG_STEPS
from fracax.solver.search.options import static_count
from fracax.solver.search.sizes import MAX_NUMBERS

_PROBES, _PROBES_OF_A_METRIC, _PARTICLES = 64, 16, 10
_TESTED = 16  # Each evaluation of a metric reads the whole batch, so they are spared.
_SET_ASIDE = 2  # Evaluations for the loss's value, and to see if the targets are labels.


class Options(NamedTuple):
    per_example: bool
    axes: tuple[int, ...]
    adapt: bool
    plan: Plan

    @classmethod
    def of(
        cls,
        per_example: bool,
        axes: int | Sequence[int],
        adapt: bool,
        popsize: int | None,
        max_evals: int | None,
    ) -> "Options":
        axes = tuple(axes) if isinstance(axes, Sequence) else (axes,)
        axes = tuple(static_count("independent_axes", axis, 1) for axis in axes)
        if len(set(axes)) < len(axes):
            raise ValueError(f"`independent_axes` repeats an axis: {axes}.")
        if axes and not per_example:
            raise ValueError("A metric of the batch has no `independent_axes`. Drop either option.")
        if not adapt and (not per_example or max_evals is not None):
            raise ValueError("`adapt=False` takes neither `per_example=False` nor `max_evals`.")
        usual = (_PROBES if per_example else _PROBES_OF_A_METRIC) if adapt else _PARTICLES
        size = usual if popsize is None else static_count("popsize", popsize, 2)
        if adapt and size % 2:
            raise ValueError(f"`popsize` must be even, since probes come in pairs; got {size}.")
        rounds = None
        if max_evals is not None:
            probes = static_count("max_evals", max_evals, _SET_ASIDE + 2) - _SET_ASIDE
            size = min(size, probes // 2 * 2)
            rounds = min(probes // size, smoothing.MAX_ROUNDS)
        plan = Plan(size, rounds, bool(axes) or not per_example, None if per_example else _TESTED)
        return cls(bool(per_example), axes, bool(adapt), plan)

    def check_size(self, count: int, dims: int) -> None:
        """The advice names only what the size depends on."""
        popsize = self.plan.popsize
        if not self.adapt:
            held, advice = (popsize + LEAPFROG_STEPS) * count * dims, "Lower the batch's size."
        elif count >= dims:
            held = popsize * count
            advice = f"That is `popsize` times the {count:,} examples: lower either."
        else:
            held = popsize * dims
            advice = (
                f"That is `popsize` times the {dims:,} outputs of one example. Name any axis of "
                "pixels or tokens that are scored apart in `independent_axes`, or lower `popsize` "
                f"to {max(2, MAX_NUMBERS // dims // 2 * 2)}."
            )
        if held > MAX_NUMBERS:
            raise ValueError(
                f"The swarm would hold {held:,} numbers, past the limit of {MAX_NUMBERS:,}. "
                + advice
            )


def check_radius(radius: Any) -> None:
    if radius is not None and (
        jnp.ndim(radius) or not (isinstance(radius, jax.core.Tracer) or 0 < radius < math.inf)
    ):
        raise ValueError(f"`radius` must be one positive number, got {radius}.")
