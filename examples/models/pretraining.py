"""BERT's two pretraining losses."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import nnx

from fracax.models import Bert, Tokens

IGNORED = -1  # The label of a slot that holds no masked token.


class Batch(NamedTuple):
    """Pairs of sentences, a row each. Only the masked `positions` go through the token head."""

    tokens: Any
    segments: Any
    present: Any  # False on padding.
    positions: Any
    labels: Any
    is_random: Any  # 1 where the second sentence does not follow the first.


def logits(model: Bert, batch: Batch, rngs: nnx.Rngs | None = None) -> tuple[jax.Array, jax.Array]:
    tokens = Tokens(batch.tokens, batch.present, batch.segments)
    return model.pretraining_logits(tokens, batch.positions, rngs)


def losses(model: Bert, batch: Batch, rngs: nnx.Rngs | None = None) -> tuple[jax.Array, jax.Array]:
    """The mean cross-entropies of the masked tokens and of the next-sentence answers."""
    token_logits, sentence_logits = logits(model, batch, rngs)
    cross_entropy = optax.softmax_cross_entropy_with_integer_labels
    tokens = cross_entropy(token_logits, jnp.maximum(batch.labels, 0))
    return (
        tokens.mean(where=batch.labels != IGNORED),
        cross_entropy(sentence_logits, batch.is_random).mean(),
    )
