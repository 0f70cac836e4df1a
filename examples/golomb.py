"""Searches for a short Golomb ruler: marks whose distances from each other all differ."""

import argparse
import itertools
import sys

import jax
import jax.numpy as jnp

import fracax
from golomb_encodings import PaperEncoding, SkipEncoding

# For the report only.
OPTIMAL_LENGTHS = dict(enumerate([1, 3, 6, 11, 17, 25, 34, 44, 55, 72, 85, 106, 127, 151, 177], 2))
MAX_ORDER = 70  # The paper's encoding then nears what float32 can count.
RUNS, POPSIZE = 32, 128


def default_evaluations(order: int, mode: str) -> int:
    """Grows with the search space, then falls as each evaluation gets dearer."""
    evaluations = min(max(100_000, 12 * 4**order), 50_000_000, int(5e7 * (16 / order) ** 4.5))
    return min(evaluations, 2_000_000) if mode == "paper" else evaluations


def search(
    order: int, mode: str, evaluations: int, key: jax.Array, progress: bool = False
) -> list[int]:
    """Returns the best marks of several independent solves that share the evaluations."""
    encoding = PaperEncoding(order) if mode == "paper" else SkipEncoding(order)
    options: dict = {"adapt": False}
    # The paper gives no box, so the solves try sizes from snug to so wide that luck suffices.
    uppers = jnp.geomspace(min(0.7 * order**2, encoding.upper[0]), encoding.upper[0], RUNS)
    if mode == "skip":
        uppers = jnp.full(RUNS, encoding.upper[0])
        # With the ruler that never skips among the starts, the first batch holds a valid one.
        options = {"integer": True, "popsize": POPSIZE, "x0": [0] * len(encoding.upper)}

    def solve(key: jax.Array, upper: jax.Array) -> fracax.Result:
        return fracax.hmc_pso(
            encoding.loss,
            0,
            jnp.full(len(encoding.upper), upper),
            key=key,
            max_evals=evaluations // RUNS,
            progress=progress,
            **options,
        )

    results = jax.vmap(solve)(jax.random.split(key, RUNS), uppers)
    marks = sorted(map(int, encoding.marks(results.x[jnp.argmin(results.fun)])))
    return [mark - marks[0] for mark in marks]


def is_golomb(marks: list[int]) -> bool:
    distances = [b - a for a, b in itertools.combinations(sorted(marks), 2)]
    return 0 not in distances and len(set(distances)) == len(distances)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--order", type=int, required=True, help=f"marks, from 2 to {MAX_ORDER}")
    parser.add_argument(
        "--mode",
        choices=["skip", "paper"],
        default="skip",
        help="'paper' is the paper's encoding and loss, with the solver as published",
    )
    parser.add_argument("--evaluations", type=int, help="the default depends on the order")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    order, evaluations = options.order, options.evaluations
    if not 2 <= order <= MAX_ORDER:
        parser.error(f"--order must be from 2 to {MAX_ORDER}")
    if evaluations is None:
        evaluations = default_evaluations(order, options.mode)
    elif not RUNS * 200 <= evaluations <= 10**10:
        parser.error(f"--evaluations must be from {RUNS * 200} to 10 billion")

    marks = search(order, options.mode, evaluations, jax.random.key(options.seed), progress=True)
    if not is_golomb(marks):
        sys.exit("The best ruler found repeats a distance. Try more --evaluations.")
    print(f"A valid ruler of order {order} and length {marks[-1]}.")
    if (optimum := OPTIMAL_LENGTHS.get(order)) is not None:
        print(f"The optimum is {optimum}; this is {marks[-1] / optimum - 1:.1%} longer.")
    print(*marks)


if __name__ == "__main__":
    main()
