"""Reads and writes a BERT in Hugging Face's format."""

import dataclasses
import json
import re
import shutil
from pathlib import Path

from common.options import InputError
from common.tokens import Tokenizer, read_tokenizer

import huggingface_hub
import jax.numpy as jnp
import numpy as np
import safetensors.flax
from flax import nnx

from models.bert import Bert, Config

CONFIG, TOKENIZER, WEIGHTS = FILES = ("config.json", "tokenizer.json", "model.safetensors")
# Only `transformers` reads these, and a model need not have them.
TOKENIZER_CONFIG = "tokenizer_config.json"
_COMPANIONS = ("vocab.txt", "special_tokens_map.json", "added_tokens.json")
_NORMALIZER_OPTIONS = {
    "lowercase": "do_lower_case",
    "strip_accents": "strip_accents",
    "handle_chinese_chars": "tokenize_chinese_chars",
}
_MODULES = {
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
    "token_transform": "cls.predictions.transform.dense",
    "token_norm": "cls.predictions.transform.LayerNorm",
    "token_bias": "cls.predictions.bias",
    "pooler": "bert.pooler.dense",
    "sentence_head": "cls.seq_relationship",
    **dict.fromkeys(("kernel", "scale", "embedding"), "weight"),
}
_SUPPORTED = {
    "model_type": "bert",
    "hidden_act": "gelu",
    "position_embedding_type": "absolute",
    "tie_word_embeddings": True,
    "is_decoder": False,
}


def locate(name: str) -> Path:
    """A folder of the user's, or a model of the Hugging Face Hub, downloaded once."""
    if Path(name).is_dir():
        return Path(name)
    try:
        files = [*FILES, TOKENIZER_CONFIG, *_COMPANIONS]
        return Path(huggingface_hub.snapshot_download(name, allow_patterns=files))
    except (OSError, ValueError, huggingface_hub.errors.EntryNotFoundError) as error:
        raise InputError(
            f"{name} is no folder, and cannot be downloaded: {error}\n"
            f"Pass --model a folder with {', '.join(FILES)}."
        ) from error


def load(folder: Path) -> tuple[Bert, Tokenizer]:
    if missing := [file for file in FILES if not (folder / file).is_file()]:
        raise InputError(f"{folder} has no {' and no '.join(missing)}.")
    settings = json.loads((folder / CONFIG).read_bytes())
    for name, supported in _SUPPORTED.items():
        if settings.get(name, supported) != supported:
            raise InputError(f"Only {name}={supported} is supported, not {settings[name]}.")
    names = {field.name for field in dataclasses.fields(Config)} & settings.keys()
    config = Config(**{name: settings[name] for name in names})
    try:
        stored = safetensors.flax.load_file(folder / WEIGHTS)
    except safetensors.SafetensorError as error:
        raise InputError(f"{folder / WEIGHTS} is cut off or damaged: {error}") from error
    # The original checkpoints have TensorFlow's names for a norm's parameters.
    stored = {
        re.sub(r"\.beta$", ".bias", re.sub(r"\.gamma$", ".weight", name)): array
        for name, array in stored.items()
    }

    def fill(path: tuple, parameter: nnx.Param) -> nnx.Param:
        if _stored_name(path) not in stored:
            raise InputError(f"{folder / WEIGHTS} lacks {_stored_name(path)}: it needs both heads.")
        return nnx.Param(_turned(path, stored[_stored_name(path)]).astype(jnp.float32))

    graph, blank = nnx.split(nnx.eval_shape(lambda: Bert(config, nnx.Rngs(0))))
    return nnx.merge(graph, nnx.map_state(fill, blank)), read_tokenizer(folder / TOKENIZER)


def save(model: Bert, source: Path, folder: Path) -> None:
    """Writes a folder that `load` and `transformers` both read."""
    folder.mkdir(parents=True)
    for file in (CONFIG, TOKENIZER, *_COMPANIONS):
        if (source / file).is_file():
            shutil.copyfile(source / file, folder / file)
    (folder / TOKENIZER_CONFIG).write_text(json.dumps(_tokenizer_config(source), indent=2))
    arrays = {
        _stored_name(path): np.ascontiguousarray(_turned(path, parameter[...]))
        for path, parameter in nnx.to_flat_state(nnx.state(model))
    }
    safetensors.flax.save_file(arrays, folder / WEIGHTS, metadata={"format": "pt"})  # type: ignore[arg-type]


def _tokenizer_config(source: Path) -> dict:
    """`transformers` builds its normalizer anew from this, and lower-cases unless told not to."""
    path = source / TOKENIZER_CONFIG
    config = json.loads(path.read_bytes()) if path.is_file() else {}
    normalizer = json.loads((source / TOKENIZER).read_bytes())["normalizer"] or {"lowercase": False}
    used = {name: normalizer[key] for key, name in _NORMALIZER_OPTIONS.items() if key in normalizer}
    return used | config


def _stored_name(path: tuple) -> str:
    return ".".join(_MODULES.get(part, str(part)) for part in path)


def _turned(path: tuple, array: jnp.ndarray) -> jnp.ndarray:
    """PyTorch stores a linear layer's matrix transposed."""
    return array.T if path[-1] == "kernel" else array
