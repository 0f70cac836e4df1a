"""What the examples need of a tokenizer, whichever version of `tokenizers` is installed."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import tokenizers


class Tokenizer(NamedTuple):
    vocabulary: dict[str, int]
    # Adds, pads and cuts nothing. A "[MASK]" that the user typed is text like any other.
    encode: Callable[[Sequence[str]], Iterable[list[int]]]


def read_tokenizer(path: Path) -> Tokenizer:
    """Reads a Hugging Face `tokenizer.json`, with tokenizers 1 or with Colab's 0.22."""
    tokenizer: Any = tokenizers.Tokenizer.from_file(str(path))
    options: dict[str, Any] = {"add_special_tokens": False}
    if tokenizers.__version__.startswith("0."):
        tokenizer.encode_special_tokens = True
        tokenizer.no_padding()
        tokenizer.no_truncation()
    else:
        tokenizer = tokenizer.compile()
        options |= {"encode_special_tokens": True, "padding": None, "truncation": None}

    def encode(sentences: Sequence[str]) -> Iterable[list[int]]:
        return (encoding.ids for encoding in tokenizer.encode_batch(list(sentences), **options))

    return Tokenizer(tokenizer.get_vocab(), encode)
