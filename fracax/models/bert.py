"""BERT (Devlin et al., 2019)."""

import dataclasses
import functools
import json
import os
from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import ArrayLike

from fracax.models import bert_config, hub
from fracax.models.bert_config import BertConfig
from fracax.models.tokenizer import Tokens

_init = nnx.initializers.normal(0.02)
_gelu = functools.partial(nnx.gelu, approximate=False)


def _linear(fan_in: int, fan_out: int, rngs: nnx.Rngs) -> nnx.Linear:
    return nnx.Linear(fan_in, fan_out, kernel_init=_init, rngs=rngs)


def _norm(config: BertConfig, rngs: nnx.Rngs) -> nnx.LayerNorm:
    epsilon = config.layer_norm_eps
    return nnx.LayerNorm(config.hidden_size, epsilon=epsilon, use_fast_variance=False, rngs=rngs)


def _dropout(x: jax.Array, rate: float, rngs: nnx.Rngs | None) -> jax.Array:
    return nnx.Dropout(rate)(x, deterministic=rngs is None, rngs=rngs)


class Layer(nnx.Module):
    def __init__(self, config: BertConfig, rngs: nnx.Rngs):
        self.config, width = config, config.hidden_size
        self.query, self.key, self.value, self.mix = (_linear(width, width, rngs) for _ in range(4))
        self.attention_norm, self.output_norm = _norm(config, rngs), _norm(config, rngs)
        self.expand = _linear(width, config.intermediate_size, rngs)
        self.contract = _linear(config.intermediate_size, width, rngs)

    def __call__(self, x: jax.Array, present: jax.Array, rngs: nnx.Rngs | None) -> jax.Array:
        """`x` has a row for each token of each text, which makes every product a plain one."""
        config = self.config
        query, key, value = (
            project(x).reshape(*present.shape, config.num_attention_heads, -1)
            for project in (self.query, self.key, self.value)
        )
        scores = jnp.einsum("bqhd,bkhd->bhqk", query, key) * query.shape[-1] ** -0.5
        scores = jnp.where(present[:, None, None], scores, jnp.finfo(scores.dtype).min)
        attention = _dropout(nnx.softmax(scores), config.attention_probs_dropout_prob, rngs)
        mixed = self.mix(jnp.einsum("bhqk,bkhd->bqhd", attention, value).reshape(x.shape))
        x = self.attention_norm(x + _dropout(mixed, config.hidden_dropout_prob, rngs))
        change = self.contract(_gelu(self.expand(x)))
        return self.output_norm(x + _dropout(change, config.hidden_dropout_prob, rngs))


class TokenHead(nnx.Module):
    def __init__(self, config: BertConfig, rngs: nnx.Rngs):
        self.dense = _linear(config.hidden_size, config.hidden_size, rngs)
        self.norm, self.bias = _norm(config, rngs), nnx.Param(jnp.zeros(config.vocab_size))

    def __call__(self, x: jax.Array, words: nnx.Embed) -> jax.Array:
        return words.attend(self.norm(_gelu(self.dense(x)))) + self.bias


class Bert(nnx.Module):
    """The encoder, with any of its heads. In each method, `rngs` turns dropout on.

    Args:
        config: Its sizes.
        classes: Add a head that classifies texts: the number of classes, or their names.
        pretraining: Add the heads for masked tokens and for the next sentence.
        rngs: For the first weights.

    Attributes:
        classes: The names of the classes, in the order of the logits.
    """

    def __init__(
        self,
        config: BertConfig,
        *,
        classes: int | Iterable[Any] = (),
        pretraining: bool = False,
        rngs: nnx.Rngs,
    ):
        self.config, self.classes, width = config, _names(classes), config.hidden_size
        self.words, self.places, self.segments = (
            nnx.Embed(count, width, embedding_init=_init, rngs=rngs)
            for count in (config.vocab_size, config.max_position_embeddings, config.type_vocab_size)
        )
        self.embedding_norm = _norm(config, rngs)
        self.layers = nnx.data([Layer(config, rngs) for _ in range(config.num_hidden_layers)])
        self.pooler = _linear(width, width, rngs)
        self.token_head = TokenHead(config, rngs) if pretraining else None
        self.sentence_head = _linear(width, 2, rngs) if pretraining else None
        self.classifier = _linear(width, len(self.classes), rngs) if self.classes else None

    def __call__(self, tokens: Tokens, rngs: nnx.Rngs | None = None) -> jax.Array:
        """The last hidden states, shaped `(texts, length, width)`."""
        return self.hidden_states(tokens, rngs)[-1]

    def hidden_states(self, tokens: Tokens, rngs: nnx.Rngs | None = None) -> list[jax.Array]:
        """The embeddings, and then each layer's output."""
        (count, length), longest = tokens.ids.shape, self.config.max_position_embeddings
        if length > longest:
            raise ValueError(f"This model reads at most {longest} tokens, not {length}.")
        x = self.words(tokens.ids) + self.segments(tokens.segments)
        x = self.embedding_norm(x + self.places(jnp.arange(length)[None]))
        states = [_dropout(x.reshape(count * length, -1), self.config.hidden_dropout_prob, rngs)]
        for layer in self.layers:
            states.append(layer(states[-1], tokens.present, rngs))
        return [state.reshape(count, length, -1) for state in states]

    def classify(self, tokens: Tokens, rngs: nnx.Rngs | None = None) -> jax.Array:
        """A row of logits for each text."""
        if self.classifier is None:
            raise ValueError("This model has no head that classifies. Make it with `classes`.")
        pooled = self._pool(self(tokens, rngs))
        return self.classifier(_dropout(pooled, self.config.hidden_dropout_prob, rngs))

    def pretraining_logits(
        self, tokens: Tokens, positions: ArrayLike, rngs: nnx.Rngs | None = None
    ) -> tuple[jax.Array, jax.Array]:
        """For the tokens at each text's row of `positions`, and for its next sentence."""
        if self.token_head is None or self.sentence_head is None:
            raise ValueError(
                "This model has no pretraining heads. Make it with `pretraining=True`."
            )
        x = self(tokens, rngs)
        masked = jnp.take_along_axis(x, jnp.asarray(positions)[..., None], axis=1)
        return self.token_head(masked, self.words), self.sentence_head(self._pool(x))

    @classmethod
    def from_pretrained(
        cls,
        name: str | os.PathLike,
        *,
        classes: int | Iterable[Any] | None = None,
        pretraining: bool | None = None,
        rngs: nnx.Rngs | None = None,
    ) -> "Bert":
        """Loads a BERT in Hugging Face's format. By default it has the heads that were stored.

        Args:
            name: A model of the Hugging Face Hub, or a folder.
            classes: Give it a new head that classifies, as in `Bert`.
            pretraining: Whether it has the pretraining heads. Any that were not stored are new.
                By default it has them if the token head was stored, and no `classes` are given.
            rngs: For whatever is new. By default its seed is 0.
        """
        folder = hub.locate(name, [hub.CONFIG, hub.WEIGHTS])
        settings = json.loads((folder / hub.CONFIG).read_bytes())
        config = bert_config.from_settings(settings)
        stored = bert_config.with_usual_names(hub.read(folder))
        if pretraining is None:
            pretraining = classes is None and "cls.predictions.bias" in stored
        if classes is None:
            classes = bert_config.stored_classes(settings, stored)
        else:
            stored = {k: array for k, array in stored.items() if not k.startswith("classifier.")}
        heads: dict[str, Any] = {"classes": _names(classes), "pretraining": pretraining}

        # A model with no layers is quick to draw, and has all the heads.
        shallow = dataclasses.replace(config, num_hidden_layers=0)
        drawn = cls(shallow, **heads, rngs=nnx.Rngs(0) if rngs is None else rngs)
        new = hub.export(drawn, bert_config.TORCH_NAMES)
        weights = {k: array for k, array in new.items() if ".embeddings." not in k} | stored
        return hub.fill(
            lambda: cls(config, **heads, rngs=nnx.Rngs(0)), weights, bert_config.TORCH_NAMES
        )

    def save_pretrained(self, folder: str | os.PathLike) -> None:
        """Writes a folder that `from_pretrained` and `transformers` both read."""
        settings = bert_config.to_settings(self.config, self.classes, self.token_head is not None)
        hub.write(folder, hub.export(self, bert_config.TORCH_NAMES), json.dumps(settings, indent=2))

    def _pool(self, states: jax.Array) -> jax.Array:
        return jnp.tanh(self.pooler(states[:, 0]))


def _names(classes: Any) -> tuple[str, ...]:
    if not isinstance(classes, Iterable):
        return tuple(f"LABEL_{number}" for number in range(classes))
    names = tuple(map(str, classes))
    if isinstance(classes, str | set) or len(set(names)) < len(names):
        raise ValueError("`classes` must be a number, or a list with each class's name once.")
    return names
