"""Designs the cheapest pressure vessel: integers, constraints of very different scale, a pytree.

The problem is Sandgren's (1990). Its optimum, 6059.714, was proved by Yang et al. (2013).
"""

import jax
import jax.numpy as jnp

import fracax

OPTIMUM = 6059.714335
PLATE = 0.0625  # Steel comes in sixteenths of an inch.
LOWER = {"shell_plates": 1, "head_plates": 1, "radius": 10, "length": 10}
UPPER = {"shell_plates": 99, "head_plates": 99, "radius": 200, "length": 200}

Design = dict[str, jax.Array]


def cost(x: Design) -> jax.Array:
    """Material, forming and welding."""
    shell, head = PLATE * x["shell_plates"], PLATE * x["head_plates"]
    radius, length = x["radius"], x["length"]
    material = 0.6224 * shell * radius * length + 1.7781 * head * radius**2
    return material + shell**2 * (3.1661 * length + 19.84 * radius)


def constraints(x: Design) -> list[jax.Array]:
    """Both walls hold the pressure, and the vessel holds 750 cubic feet."""
    radius = x["radius"]
    volume = jnp.pi * radius**2 * (x["length"] + 4 / 3 * radius)
    return [
        0.0193 * radius - PLATE * x["shell_plates"],
        0.00954 * radius - PLATE * x["head_plates"],
        1_296_000 - volume,
    ]


def solve(key: jax.Array) -> fracax.Result:
    integer = {name: name.endswith("plates") for name in LOWER}
    return fracax.hmc_pso(cost, LOWER, UPPER, key=key, integer=integer, constraints=constraints)


if __name__ == "__main__":
    print(solve(jax.random.key(0)))
    print(f"The known optimum is {OPTIMUM:.3f}.")
