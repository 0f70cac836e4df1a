"""Two ways to turn a point of a box into a ruler."""

import dataclasses
import itertools
import math

import jax
import jax.numpy as jnp
from jax import lax

WORD = 32


@dataclasses.dataclass(frozen=True)
class PaperEncoding:
    """The marks are `floor(|x|)`. The loss counts repeated distances, then the length."""

    order: int

    @property
    def upper(self) -> list[int]:
        # So wide that a random ruler repeats about two distances, and some repeat none.
        return [max(self.order**2, self.order**4 // 30)] * self.order

    def marks(self, x: jax.Array) -> jax.Array:
        return jnp.floor(jnp.abs(x))

    def loss(self, x: jax.Array) -> jax.Array:
        marks = self.marks(x)
        first, second = jnp.triu_indices(self.order, 1)
        # The leading zero makes a repeated mark count too.
        distances = jnp.sort(jnp.append(jnp.abs(marks[first] - marks[second]), 0))
        repeats = jnp.sum(distances[1:] == distances[:-1])
        return repeats + marks.max() / 10 ** len(str(self.upper[0]))


@dataclasses.dataclass(frozen=True)
class SkipEncoding:
    """Each coordinate says how many legal places to skip before the next mark.

    The last mark skips none. Sets of distances are bit sets as wide as the ruler that never skips,
    so every ruler up to that length is valid, and a longer one loses to it anyway.
    """

    order: int
    most_skips: int = 8

    @property
    def upper(self) -> list[int]:
        return [self.most_skips] * max(self.order - 2, 1)

    def marks(self, x: jax.Array) -> jax.Array:
        def place(sets: tuple, skips: jax.Array) -> tuple[tuple, jax.Array]:
            # Distances back to each mark, distances in use, and gaps that would repeat one.
            behind, used, illegal = sets
            gap = _nth_clear_bit(illegal, skips + 1)
            behind = _shift(behind, gap)
            used |= behind
            return (behind | one, used, _shift(illegal, -gap) | used), gap

        words = math.ceil((greedy_length(self.order) + 1) / WORD)
        one, empty = jnp.eye(1, words, dtype=jnp.uint32)[0], jnp.zeros(words, jnp.uint32)
        skips = jnp.append(x[: self.order - 2], 0).astype(jnp.int32)
        return jnp.cumulative_sum(
            lax.scan(place, (one, empty, empty), skips)[1], include_initial=True
        )

    def loss(self, x: jax.Array) -> jax.Array:
        return self.marks(x)[-1]


def greedy_length(order: int) -> int:
    """The length of the ruler that puts each mark in the first legal place."""
    marks: list[int] = []
    used: set[int] = set()
    for place in itertools.count():
        if used.isdisjoint(distances := {place - mark for mark in marks}):
            marks.append(place)
            used |= distances
        if len(marks) == order:
            break
    return marks[-1]


def _shift(bits: jax.Array, count: jax.Array) -> jax.Array:
    """Moves every bit up by `count` places, or down if that is negative."""
    source, rest = jnp.arange(len(bits)) - (count >> 5), (count & 31).astype(jnp.uint32)

    def word(index: jax.Array) -> jax.Array:
        return jnp.where((index >= 0) & (index < len(bits)), bits.at[index].get(mode="clip"), 0)

    return word(source) << rest | word(source - 1) >> (WORD - rest)


def _nth_clear_bit(bits: jax.Array, n: jax.Array) -> jax.Array:
    """Counts from 0. Past the end, every bit is clear."""
    free = lax.population_count(~bits).astype(jnp.int32)
    passed = jnp.cumsum(free) <= n
    index, n = passed.sum(), n - jnp.sum(free * passed)
    word = ~bits.at[index].get(mode="fill", fill_value=0)
    position = index * WORD
    for width in (16, 8, 4, 2, 1):
        below = lax.population_count(word & (2**width - 1)).astype(jnp.int32)
        word, position, n = (
            jnp.where(n >= below, higher, same)
            for higher, same in [
                (word >> width, word),
                (position + width, position),
                (n - below, n),
            ]
        )
    return position
