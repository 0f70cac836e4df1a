"""Every optimizer, basis, dtype, kind of order and shape of tree, beside plain Optax.

Each row changes one thing from FAdam on a float32 tree of 3 million parameters.
"""

import functools
from collections.abc import Callable
from typing import Any

from common.optimizers import FRACTIONAL

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx

import fracax
from benchmarks.optimizers import NU, RATE, JaxStep, Shapes
from benchmarks.report import publish, race, seconds
from models.mlp import Mlp

MIXED: Shapes = [(1000, 1500), (1500,), (1500, 900), (900,), (900, 200), (200,), (200, 10), (10,)]
PLAIN: dict[str, Callable] = {
    "fsgd": optax.sgd,
    "fsgdm": functools.partial(optax.sgd, momentum=0.9),
    "fadam": optax.adam,
    "fadamw": optax.adamw,
    "fadan": optax.adan,
    "frmsprop": optax.rmsprop,
    "fadadelta": optax.adadelta,
}


def row(label: str, ours: Callable[[], Any], plain: Callable[[], Any]) -> list[str]:
    first = [seconds(ours), seconds(plain)]
    own, other = race({"ours": ours, "plain": plain}, rounds=9).values()
    compile_ratio = f"{first[0] / first[1]:.1f}x"
    return [label, f"{own * 1e3:.2f}", f"{own / other:.2f}x", f"{first[0]:.1f}", compile_ratio]


def update_row(
    label: str, ours: Any, plain: Any = None, shapes: Shapes = MIXED, dtype: Any = np.float32
) -> list[str]:
    rng = np.random.default_rng(0)
    arrays = [(1e-3 * rng.standard_normal(shape)).astype(dtype) for shape in shapes]
    with jax.enable_x64(dtype == np.float64):
        return row(label, JaxStep(ours, arrays), JaxStep(plain or optax.adam(RATE), arrays))


def nnx_step(optimizer: optax.GradientTransformation) -> Callable[[], jax.Array]:
    model, batch = Mlp(1000, 1500, 900, 200, 10, rngs=nnx.Rngs(0)), jnp.ones((128, 1000))

    def step(model: Mlp, optimizer: nnx.Optimizer, batch: jax.Array) -> jax.Array:
        loss, gradient = nnx.value_and_grad(lambda model: jnp.mean(model(batch) ** 2))(model)
        optimizer.update(model, gradient)
        return loss

    compiled: Callable = nnx.jit(step, donate_argnums=(0, 1))
    return functools.partial(compiled, model, nnx.Optimizer(model, optimizer, wrt=nnx.Param), batch)


def main() -> None:
    fadam, adam = fracax.fadam(RATE, NU), optax.adam(RATE)
    update_row("Warm-up", fadam, shapes=[(3,)])
    rows = [
        update_row(f"`{n}`", FRACTIONAL[n](RATE, NU), plain(RATE)) for n, plain in PLAIN.items()
    ]
    traced = optax.inject_hyperparams(fracax.fadam, hyperparam_dtype=jnp.float32)(RATE, NU)
    rows += [
        update_row("RMS basis", fracax.fadam(RATE, NU, basis="rms")),
        update_row("Parameter basis", fracax.fadam(RATE, NU, basis="parameter")),
        update_row("Step basis", fracax.fadam(RATE, NU, basis="step")),
        update_row("bfloat16", fadam, dtype=jnp.bfloat16),
        update_row("float64", fadam, dtype=np.float64),
        update_row("Scheduled order", fracax.fadam(RATE, optax.linear_schedule(NU, 1.1, 1000))),
        update_row("Traced order", traced, optax.inject_hyperparams(optax.adam)(RATE)),
        update_row("One leaf of 50 million", fadam, shapes=[(50_000_000,)]),
        update_row("2,000 leaves of 8 to 71", fadam, shapes=[(8 + i % 64,) for i in range(2000)]),
        row("A whole `nnx.Optimizer` step", nnx_step(fadam), nnx_step(adam)),
    ]
    publish("transforms", ["", "ms", "Over Optax", "First call, s", "Over Optax"], rows)


if __name__ == "__main__":
    main()
