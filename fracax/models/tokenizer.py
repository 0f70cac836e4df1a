"""From texts to what BERT reads."""

import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tokenizers

from fracax.models import hub

_TOKENIZER, _SETTINGS = "tokenizer.json", "tokenizer_config.json"
# Only `transformers` reads these, and a model need not have them.
_COMPANIONS = (_SETTINGS, "vocab.txt", "special_tokens_map.json", "added_tokens.json")
_NORMALIZER_OPTIONS = {
    "lowercase": "do_lower_case",
    "strip_accents": "strip_accents",
    "handle_chinese_chars": "tokenize_chinese_chars",
}


class Tokens(NamedTuple):
    """Arrays shaped `(texts, length)`.

    Attributes:
        ids: Each token's place in the vocabulary.
        present: False on padding.
        segments: 1 in the second text of a pair.
    """

    ids: Any
    present: Any
    segments: Any

    def take(self, rows: Any) -> "Tokens":
        """Some of the texts."""
        return Tokens(*(array[rows] for array in self))


class Tokenizer:
    """A BERT's tokenizer. A `[MASK]` or `[SEP]` in a text is text like any other.

    Attributes:
        vocabulary: The id of each token.
    """

    def __init__(self, folder: Path):
        names = [name for name in (_TOKENIZER, *_COMPANIONS) if (folder / name).is_file()]
        self._files = {name: (folder / name).read_bytes() for name in names}
        inner: Any = tokenizers.Tokenizer.from_file(str(folder / _TOKENIZER))
        self._options: dict[str, Any] = {"add_special_tokens": False}
        if tokenizers.__version__.startswith("0."):  # As on Colab.
            inner.encode_special_tokens = True
            inner.no_padding()
            inner.no_truncation()
        else:
            inner = inner.compile()
            self._options |= {"encode_special_tokens": True, "padding": None, "truncation": None}
        self._inner, self.vocabulary = inner, inner.get_vocab()
        if missing := {"[PAD]", "[CLS]", "[SEP]"} - self.vocabulary.keys():
            raise ValueError(f"This is not a BERT's tokenizer: it has no {min(missing)}.")

    @classmethod
    def from_pretrained(cls, name: str | os.PathLike) -> "Tokenizer":
        """From a model of the Hugging Face Hub, or a folder with a `tokenizer.json`."""
        return cls(hub.locate(name, [_TOKENIZER], _COMPANIONS))

    def __call__(
        self, texts: Iterable[str], seconds: Iterable[str] | None = None, *, length: int = 128
    ) -> Tokens:
        """Marks the texts' ends, cuts them to `length` tokens and pads them to it.

        Args:
            texts: A list or a column of strings.
            seconds: The second text of each pair. Of a pair, the longer text is cut first.
            length: One length for all, so that a model compiles once.
        """
        pad, start, end = (self.vocabulary[name] for name in ("[PAD]", "[CLS]", "[SEP]"))
        columns = [self.encode(column) for column in (texts, seconds) if column is not None]
        if (room := length - 1 - len(columns)) < len(columns):
            raise ValueError(f"A `length` of {length} leaves no room for the text.")
        if len(columns[0]) != len(columns[-1]):
            raise ValueError(f"There are {len(columns[0])} texts and {len(columns[1])} seconds.")
        ids, ends = np.full((len(columns[0]), length), pad, np.int32), []
        for row, (first, *others) in zip(ids, zip(*columns, strict=True), strict=True):
            first = first[: max(room - sum(map(len, others)), room // 2)]
            rest = [token for other in others for token in (*other[: room - len(first)], end)]
            ends.append((len(first) + 2, len(first) + 2 + len(rest)))
            row[: ends[-1][1]] = [start, *first, end, *rest]
        in_first, present = np.arange(length) < np.reshape(ends, (-1, 2)).T[..., None]
        return Tokens(ids, present, (present & ~in_first).astype(np.int32))

    def encode(self, texts: Iterable[str]) -> list[list[int]]:
        """Each text's ids, with nothing added or cut."""
        if isinstance(texts, str):
            raise TypeError("Give a list of texts, even for one.")
        texts = list(texts)
        for index, text in enumerate(texts):
            if not isinstance(text, str):
                raise TypeError(f"Text {index} is {text!r}, which is not a string.")
        return [encoding.ids for encoding in self._inner.encode_batch(texts, **self._options)]

    def save_pretrained(self, folder: str | os.PathLike) -> None:
        """Writes files that `from_pretrained` and `transformers` both read."""
        # `transformers` builds its normalizer anew, and lower-cases unless told not to.
        normalizer = json.loads(self._files[_TOKENIZER])["normalizer"] or {"lowercase": False}
        used = {to: normalizer[key] for key, to in _NORMALIZER_OPTIONS.items() if key in normalizer}
        settings = json.dumps(used | json.loads(self._files.get(_SETTINGS, "{}")), indent=2)
        folder = Path(folder).expanduser()
        folder.mkdir(parents=True, exist_ok=True)
        for name, contents in (self._files | {_SETTINGS: settings.encode()}).items():
            (folder / name).write_bytes(contents)
