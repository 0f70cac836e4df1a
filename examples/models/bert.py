"""BERT with its masked-token and next-sentence heads."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import nnx

IGNORED = -1  # The label of a slot that holds no masked token.
_init = nnx.initializers.normal(0.02)


@dataclasses.dataclass(frozen=True)
class Config:
    """The names are those of a Hugging Face `config.json`."""

    vocab_size: int
    hidden_size: int
    num_hidden_layers: int
    num_attention_heads: int
    intermediate_size: int
    max_position_embeddings: int
    type_vocab_size: int = 2
    layer_norm_eps: float = 1e-12
    hidden_dropout_prob: float = 0.0
    attention_probs_dropout_prob: float = 0.0


class Batch(NamedTuple):
    """Pairs of sentences, a row each. Only the masked `positions` go through the token head."""

    tokens: Any
    segments: Any
    present: Any  # False on padding.
    positions: Any
    labels: Any
    is_random: Any  # 1 where the second sentence does not follow the first.


def _linear(fan_in: int, fan_out: int, rngs: nnx.Rngs) -> nnx.Linear:
    return nnx.Linear(fan_in, fan_out, kernel_init=_init, rngs=rngs)


def _norm(config: Config, rngs: nnx.Rngs) -> nnx.LayerNorm:
    epsilon = config.layer_norm_eps
    return nnx.LayerNorm(config.hidden_size, epsilon=epsilon, use_fast_variance=False, rngs=rngs)


def _dropout(x: jax.Array, rate: float, rngs: nnx.Rngs | None) -> jax.Array:
    return nnx.Dropout(rate)(x, deterministic=rngs is None, rngs=rngs)


_gelu = functools.partial(nnx.gelu, approximate=False)


class Layer(nnx.Module):
    def __init__(self, config: Config, rngs: nnx.Rngs):
        self.config, width = config, config.hidden_size
        self.query, self.key, self.value, self.mix = (_linear(width, width, rngs) for _ in range(4))
        self.attention_norm, self.output_norm = _norm(config, rngs), _norm(config, rngs)
        self.expand = _linear(width, config.intermediate_size, rngs)
        self.contract = _linear(config.intermediate_size, width, rngs)

    def __call__(self, x: jax.Array, present: jax.Array, rngs: nnx.Rngs | None) -> jax.Array:
        """`x` has a row for each token of each pair, which makes every product a plain one."""
        config = self.config
        query, key, value = (
            project(x).reshape(*present.shape, config.num_attention_heads, -1)
            for project in (self.query, self.key, self.value)
        )
        scores = jnp.einsum("bqhd,bkhd->bhqk", query, key) * query.shape[-1] ** -0.5
        attention = nnx.softmax(jnp.where(present[:, None, None], scores, -jnp.inf))
        attention = _dropout(attention, config.attention_probs_dropout_prob, rngs)
        mixed = self.mix(jnp.einsum("bhqk,bkhd->bqhd", attention, value).reshape(x.shape))
        x = self.attention_norm(x + _dropout(mixed, config.hidden_dropout_prob, rngs))
        change = self.contract(_gelu(self.expand(x)))
        return self.output_norm(x + _dropout(change, config.hidden_dropout_prob, rngs))


class Bert(nnx.Module):
    def __init__(self, config: Config, rngs: nnx.Rngs):
        self.config, width = config, config.hidden_size
        self.words, self.places, self.segments = (
            nnx.Embed(count, width, embedding_init=_init, rngs=rngs)
            for count in (config.vocab_size, config.max_position_embeddings, config.type_vocab_size)
        )
        self.embedding_norm = _norm(config, rngs)
        self.layers = nnx.data([Layer(config, rngs) for _ in range(config.num_hidden_layers)])
        self.token_transform, self.token_norm = _linear(width, width, rngs), _norm(config, rngs)
        self.token_bias = nnx.Param(jnp.zeros(config.vocab_size))
        self.pooler, self.sentence_head = _linear(width, width, rngs), _linear(width, 2, rngs)

    def __call__(self, batch: Batch, rngs: nnx.Rngs | None = None) -> tuple[jax.Array, jax.Array]:
        """Logits for the masked tokens and for the next sentence. `rngs` turns dropout on."""
        places = self.places(jnp.arange(batch.tokens.shape[1]))
        x = self.embedding_norm(self.words(batch.tokens) + places + self.segments(batch.segments))
        x = _dropout(x.reshape(batch.tokens.size, -1), self.config.hidden_dropout_prob, rngs)
        for layer in self.layers:
            x = layer(x, batch.present, rngs)
        x = x.reshape(*batch.tokens.shape, -1)
        masked = jnp.take_along_axis(x, batch.positions[..., None], axis=1)
        masked = self.token_norm(_gelu(self.token_transform(masked)))
        token_logits = self.words.attend(masked) + self.token_bias
        return token_logits, self.sentence_head(jnp.tanh(self.pooler(x[:, 0])))


def losses(model: Bert, batch: Batch, rngs: nnx.Rngs | None = None) -> tuple[jax.Array, jax.Array]:
    """The mean cross-entropies of the masked tokens and of the next-sentence answers."""
    token_logits, sentence_logits = model(batch, rngs)
    cross_entropy = optax.softmax_cross_entropy_with_integer_labels
    tokens = cross_entropy(token_logits, jnp.maximum(batch.labels, 0))
    return (
        tokens.mean(where=batch.labels != IGNORED),
        cross_entropy(sentence_logits, batch.is_random).mean(),
    )
