"""A tqdm bar driven from inside the compiled loop."""

from typing import Any

import jax
import jax.numpy as jnp

from fracax.solver.numerics.batching import any_problem, max_over_problems
from fracax.solver.search.state import Search

_UPDATES = 200


def load_tqdm() -> Any:
    try:
        from tqdm.auto import tqdm
    except ImportError as error:
        raise ImportError("`progress=True` needs tqdm: install `fracax[progress]`.") from error
    return tqdm


class Bar:
    """Under `vmap`, one bar for all the problems: the most spent and the lowest value."""

    def __init__(self) -> None:
        self._tqdm = load_tqdm()
        self._bar: Any = None

    def report(self, before: Search, after: Search) -> None:
        """Calls the host only when the bar would move visibly, and when the solve ends."""
        best, violation, _ = after.incumbent
        total = max_over_problems(after.setup.max_evals)
        spent = max_over_problems(after.counters.spent)
        stride = jnp.maximum(total // _UPDATES, 1)
        moved = spent // stride > max_over_problems(before.counters.spent) // stride
        done = ~any_problem(after.running)
        lowest = -max_over_problems(jnp.where(violation > 0, -jnp.inf, -best.value))
        jax.lax.cond(
            moved | done | ~any_problem(before.counters.nit > 0),
            lambda: jax.debug.callback(self._draw, spent, total, lowest, done),
            lambda: None,
        )

    def _draw(self, spent: jax.Array, total: jax.Array, lowest: jax.Array, done: jax.Array) -> None:
        # A compiled solve is reused, and may have been interrupted half way.
        if self._bar is None or int(spent) < self._bar.n:
            self._bar = self._tqdm(total=int(total), unit="eval", unit_scale=True)
        self._bar.set_postfix(best=float(lowest), refresh=False)
        self._bar.update(int(spent) - self._bar.n)
        if done:
            self.close()

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None
