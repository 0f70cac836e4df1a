"""Descents side by side, which put a large batch to use on a landscape of many basins."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from fracax.solver.methods.adaptive.descent.differences import Differences
from fracax.solver.methods.adaptive.descent.restarts import FRESH_REACH, FRESH_WIDTH
from fracax.solver.methods.archive import Archive
from fracax.solver.methods.basins import Ending
from fracax.solver.methods.participant import Context, Participant
from fracax.solver.numerics import random
from fracax.solver.numerics.batching import when
from fracax.solver.numerics.trees import take
from fracax.solver.problem.evaluation import Evaluations

_FEWEST = 4
_CLAIM = 2.0
_LINE = 4  # Each has this many points for its line search, beside those of one stencil.


class Multistart(Participant):
    """Each descent starts anywhere, and again as soon as it is over. The state stacks them."""

    name = "multistart"

    def applies(self) -> bool:
        return self.method.descends and self._count >= _FEWEST and not self.method.constrained

    def init(self, context: Context) -> Any:
        return jax.vmap(self._begin, (None, 0))(context, self._seeds(context))

    def claim(self, state: Any, context: Context, since_improvement: jax.Array) -> jax.Array:
        return jnp.where(context.space.continuous.any(), _CLAIM, 0)

    def propose(self, state: Any, context: Context) -> tuple[Any, jax.Array]:
        space = context.space
        points = jax.vmap(self._local.points, (0, None), 1)(state, context).reshape(space.dims, -1)
        spare = space.scatter(context.seed, "spare", self.method.batch_size - points.shape[1])
        return state, jnp.concatenate([points, spare], axis=1)

    def update(
        self, state: Any, context: Context, evaluations: Evaluations, since_improvement: jax.Array
    ) -> tuple[Any, Archive]:
        def learn(run: Any, seed: random.Seed, lanes: jax.Array) -> Any:
            run, verdict = self._local.learn(run, context, take(evaluations, lanes))
            value = jnp.where(verdict.is_over, verdict.value, jnp.inf)
            run = when(verdict.is_over, lambda _: self._begin(context, seed), run)
            return run, verdict.point, value

        def record(carry: tuple[Archive, jax.Array]) -> tuple[Archive, jax.Array]:
            archive, values = carry
            lane = jnp.argmin(values)
            ending = Ending(points[lane], values[lane], True, False)
            return archive.record(context.space, ending), values.at[lane].set(jnp.inf)

        lanes = jnp.arange(self._count * self._local.method.batch_size, dtype=jnp.int32)
        lanes = lanes.reshape(self._count, -1)
        runs, points, values = jax.vmap(learn)(state, self._seeds(context), lanes)
        archive, _ = jax.lax.while_loop(
            lambda carry: carry[1].min() < jnp.inf, record, (context.archive, values)
        )
        return runs, archive

    @property
    def _local(self) -> Differences:
        return Differences(dataclasses.replace(self.method, batch_size=self.method.dims + _LINE))

    @property
    def _count(self) -> int:
        return self.method.batch_size // self._local.method.batch_size

    def _seeds(self, context: Context) -> jax.Array:
        return random.bits(context.seed, "multistart", (self._count, 2))

    def _begin(self, context: Context, seed: random.Seed) -> Any:
        space = context.space
        point = space.somewhere(seed, "descent", FRESH_REACH)
        return self._local.begin(context._replace(seed=seed), point, FRESH_WIDTH * space.radius)
