"""BERT's sizes, and how `transformers` names them and its weights."""

import dataclasses
import re
from typing import Any

from fracax.models.hub import Weights

TORCH_NAMES = {
    "words": "bert.embeddings.word_embeddings",
    "places": "bert.embeddings.position_embeddings",
    "segments": "bert.embeddings.token_type_embeddings",
    "embedding_norm": "bert.embeddings.LayerNorm",
    "layers": "bert.encoder.layer",
    "query": "attention.self.query",
    "key": "attention.self.key",
    "value": "attention.self.value",
    "mix": "attention.output.dense",
    "attention_norm": "attention.output.LayerNorm",
    "expand": "intermediate.dense",
    "contract": "output.dense",
    "output_norm": "output.LayerNorm",
    "pooler": "bert.pooler.dense",
    "token_head.dense": "cls.predictions.transform.dense",
    "token_head.norm": "cls.predictions.transform.LayerNorm",
    "token_head": "cls.predictions",
    "sentence_head": "cls.seq_relationship",
}
_SUPPORTED = {
    "model_type": "bert",
    "hidden_act": "gelu",
    "position_embedding_type": "absolute",
    "tie_word_embeddings": True,
    "is_decoder": False,
}


@dataclasses.dataclass(frozen=True)
class BertConfig:
    """The names are those of a Hugging Face `config.json`, and the defaults BERT-base's."""

    vocab_size: int = 30522
    hidden_size: int = 768
    num_hidden_layers: int = 12
    num_attention_heads: int = 12
    intermediate_size: int = 3072
    max_position_embeddings: int = 512
    type_vocab_size: int = 2
    layer_norm_eps: float = 1e-12
    hidden_dropout_prob: float = 0.1
    attention_probs_dropout_prob: float = 0.1


def from_settings(settings: dict[str, Any]) -> BertConfig:
    for name, supported in _SUPPORTED.items():
        if settings.get(name, supported) != supported:
            raise ValueError(f"Only {name}={supported} is supported, not {settings[name]}.")
    names = {field.name for field in dataclasses.fields(BertConfig)} & settings.keys()
    return BertConfig(**{name: settings[name] for name in names})


def to_settings(config: BertConfig, classes: tuple[str, ...], pretraining: bool) -> dict[str, Any]:
    settings = _SUPPORTED | dataclasses.asdict(config)
    if not classes:
        return settings | {"architectures": ["BertForPreTraining" if pretraining else "BertModel"]}
    return settings | {
        "architectures": ["BertForSequenceClassification"],
        "id2label": dict(enumerate(classes)),
        "label2id": {name: number for number, name in enumerate(classes)},
    }


def stored_classes(settings: dict[str, Any], weights: Weights) -> tuple[str, ...]:
    """A head of the same name may label tokens or rank choices instead."""
    if "BertForSequenceClassification" not in (settings.get("architectures") or ()):
        return ()
    names = settings.get("id2label", {})
    return tuple(names.get(str(i), f"LABEL_{i}") for i in range(len(weights["classifier.bias"])))


def with_usual_names(weights: Weights) -> Weights:
    """A bare encoder's have no prefix, and the original checkpoints' are partly TensorFlow's."""

    def usual(name: str) -> str:
        name = re.sub(r"\.beta$", ".bias", re.sub(r"\.gamma$", ".weight", name))
        return re.sub(r"^(?=embeddings|encoder|pooler)", "bert.", name)

    return {usual(name): array for name, array in weights.items()}
