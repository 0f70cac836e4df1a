"""Golomb rulers from the example's defaults, beside random search on the same encoding."""

import time

import jax
import jax.numpy as jnp

from benchmarks.report import publish
from golomb import OPTIMAL_LENGTHS, default_evaluations, is_golomb, search
from golomb_encodings import SkipEncoding

BATCH = 4096


def random_search(order: int, key: jax.Array) -> int:
    encoding = SkipEncoding(order)
    shape = (BATCH, len(encoding.upper))

    def best_of_batch(key: jax.Array) -> jax.Array:
        skips = jax.random.randint(key, shape, 0, encoding.most_skips + 1)
        return jax.vmap(encoding.loss)(skips).min()

    batches = default_evaluations(order, "skip") // BATCH
    return int(jnp.min(jax.lax.map(best_of_batch, jax.random.split(key, batches))))


def length(order: int, mode: str, key: jax.Array) -> int | str:
    marks = search(order, mode, default_evaluations(order, mode), key)
    return marks[-1] if is_golomb(marks) else "invalid"


def main() -> None:
    key, rows = jax.random.key(0), []
    for order in range(7, 17):
        start = time.perf_counter()
        found = length(order, "skip", key)
        cost = [
            f"{default_evaluations(order, 'skip') / 1e6:.1f}",
            round(time.perf_counter() - start),
        ]
        others = [random_search(order, key), length(order, "paper", key)]
        rows.append([order, OPTIMAL_LENGTHS[order], found, *cost, *others])
    headers = ["Order", "Optimum", "Default", "Million evaluations", "Seconds"]
    publish("golomb", [*headers, "Random search", "`--mode paper`"], rows)


if __name__ == "__main__":
    main()
