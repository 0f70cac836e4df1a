"""Many training runs of one compiled program, with the order, rate and seed traced."""

import itertools
import math
from collections.abc import Iterable
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from tqdm.auto import tqdm

# Gradients, updates and activations, as a multiple of the state.
_WORKING_COPIES = 5
# A CPU reports no limit, and is fastest while the runs fit in its cache.
_CPU_BYTES = 2**26
_BLOW_UP = 100.0
_BAR_UPDATES = 20


class Setting(NamedTuple):
    """One run's, or an array of each."""

    nu: Any
    learning_rate: Any
    seed: Any


def grid(orders: Iterable[float], rates: Iterable[float], seeds: Iterable[int]) -> Setting:
    """Every combination; the seed changes fastest."""
    return Setting(*map(np.array, zip(*itertools.product(orders, rates, seeds), strict=True)))


class Experiment(Protocol):
    def init(self, setting: Setting, key: jax.Array) -> Any:
        """The weights and the optimizer's state."""

    def step(self, state: Any, setting: Setting, key: jax.Array, data: Any) -> tuple[Any, Any]:
        """The next state, and the loss."""

    def evaluate(self, state: Any, data: Any) -> Any:
        """What to keep of a finished run."""


class Outcome(NamedTuple):
    """NumPy arrays with a row for each run."""

    losses: np.ndarray
    kept: Any
    diverged: np.ndarray  # A weight or a loss is not finite, or the loss ended 100 times higher.


class Sweep:
    """Call it with settings, any number of times. It compiles on the first call only.

    With `convolutional`, Python runs the loop: in a compiled one a CPU convolves far more slowly.
    """

    def __init__(self, experiment: Experiment, data: Any, steps: int, convolutional: bool = False):
        self.data, self.steps, self.width = jax.device_put(data), steps, 0

        self._stride = 1 if convolutional else math.ceil(steps / _BAR_UPDATES)

        def key_for(setting: Setting, stream: int) -> jax.Array:
            return jax.random.fold_in(jax.random.key(setting.seed), stream)

        def init(setting: Setting) -> tuple[Any, jax.Array]:
            return experiment.init(setting, key_for(setting, 0)), jnp.zeros(steps)

        def advance(run: tuple, setting: Setting, data: Any, start: int, stop: int) -> tuple:
            def step(index: Any, run: tuple) -> tuple:
                key = jax.random.fold_in(key_for(setting, 1), index)
                state, loss = experiment.step(run[0], setting, key, data)
                return state, run[1].at[index].set(loss)

            return step(start, run) if convolutional else jax.lax.fori_loop(start, stop, step, run)

        def finish(run: tuple, data: Any) -> Outcome:
            state, losses = run
            finite = jnp.array([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(run)]).all()
            diverged = ~finite | (jnp.abs(losses[-1]) > _BLOW_UP * jnp.abs(losses[0]))
            return Outcome(losses, experiment.evaluate(state, data), diverged)  # type: ignore[arg-type]

        self._init = jax.jit(jax.vmap(init))
        self._advance = jax.jit(jax.vmap(advance, (0, 0, None, None, None)), donate_argnums=0)
        self._finish = jax.jit(jax.vmap(finish, (0, None)))

    def __call__(self, settings: Setting, label: str | None = None) -> Outcome:
        """Shows a progress bar if there is a `label`."""
        count = len(settings.seed)
        self.width = self.width or self._widest(settings)
        stride, outcomes = self._stride, []
        with tqdm(desc=label, total=count * self.steps, unit="step", disable=not label) as bar:
            for first in range(0, count, self.width):
                # The last group is filled up with repeats, to keep its shape.
                index = np.minimum(np.arange(first, first + self.width), count - 1)
                group = Setting(*(np.asarray(column)[index] for column in settings))
                runs = self._init(group)
                for start in range(0, self.steps, stride):
                    stop = min(start + stride, self.steps)
                    runs = jax.block_until_ready(self._advance(runs, group, self.data, start, stop))
                    bar.update((stop - start) * min(self.width, count - first))
                outcomes.append(jax.device_get(self._finish(runs, self.data)))
        return jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *outcomes)

    def _widest(self, settings: Setting) -> int:
        """How many runs to `vmap`: as many as fit, in groups of about equal size."""
        count = len(settings.seed)
        leaves = jax.tree.leaves(jax.eval_shape(self._init, settings))
        each = _WORKING_COPIES * sum(leaf.size * leaf.dtype.itemsize for leaf in leaves) / count
        limit = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", _CPU_BYTES)
        return math.ceil(count / math.ceil(count / max(1, limit // each)))
