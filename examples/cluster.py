"""Finds the most stable shape of 13 Lennard-Jones atoms, among some 1,500 local minima.

The optimum is an icosahedron about a central atom, of energy -44.326801 (Wales and Doye, 1997).
"""

import jax
import jax.numpy as jnp
import numpy as np

import fracax

OPTIMUM = -44.326801
ATOMS = 13


def energy(positions: jax.Array) -> jax.Array:
    first, second = np.triu_indices(len(positions), 1)
    inverse_sixth = jnp.sum((positions[first] - positions[second]) ** 2, axis=1) ** -3
    return 4 * jnp.sum(inverse_sixth * (inverse_sixth - 1))


def solve(key: jax.Array, gradient: bool = False) -> fracax.Result:
    box = np.full((ATOMS, 3), 2.0)
    return fracax.hmc_pso(energy, -box, box, key=key, gradient=gradient)


if __name__ == "__main__":
    result = solve(jax.random.key(0), gradient=True)
    print(result)
    print(f"The known optimum is {OPTIMUM}.")
    radii = jnp.linalg.norm(result.x - result.x.mean(axis=0), axis=1)
    print("Distances from the centre:", " ".join(f"{radius:.3f}" for radius in radii.sort()))
