"""From a text file to BERT's batches of masked sentence pairs."""

import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from common.options import InputError

import numpy as np
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, trainers

from models.bert import IGNORED, Batch

DIALOGUE = Path(__file__).parent.parent / "dialogue.txt"
SPECIAL = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
MAX_BYTES = 2**27
MASKED_SHARE = 0.15
_MOST_UNKNOWN = 0.5
_SENTENCE_END = re.compile(r"(?<=[.!?…])\s+|(?<=[.!?…][\"'”\u2019)])\s+|(?<=[。\uff01\uff1f])")


def read_sentences(path: Path, encoding: str) -> list[str]:
    """Splits at the ends of sentences, so that it does not matter where lines are wrapped.

    Text with few such ends, like a list of titles, is split at its lines.
    """
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is larger than the limit of {MAX_BYTES >> 20} MiB.")
        text = path.read_text(encoding)
    except (OSError, LookupError) as error:
        raise InputError(f"Cannot read {path}: {error}") from error
    except UnicodeError as error:
        raise InputError(f"{path} is not {encoding} ({error}). Name its --encoding.") from error
    if "\0" in text:
        raise InputError(f"{path} holds zero bytes. If it is text, try --encoding utf-16.")
    text = unicodedata.normalize("NFC", text)
    sentences, lines = (
        _SENTENCE_END.split(text),
        [line for line in text.splitlines() if line.strip()],
    )
    parts = sentences if 4 * len(sentences) > len(lines) else lines
    return [sentence for part in parts if (sentence := " ".join(part.split()))]


def word_tokenizer(sentences: Sequence[str]) -> Tokenizer:
    """A token for each lower-case word of the text, as in the paper."""
    tokenizer = Tokenizer(models.WordLevel(unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    trainer = trainers.WordLevelTrainer(special_tokens=SPECIAL, show_progress=False)
    tokenizer.train_from_iterator(sentences, trainer)
    return tokenizer


class Pairs:
    """Draws pairs from consecutive sentences: every second one has a random second half."""

    def __init__(self, sentences: Sequence[str], tokenizer: Tokenizer, length: int):
        # A "[MASK]" that the user typed is text like any other.
        tokenizer.encode_special_tokens = True
        tokenizer.no_padding()
        tokenizer.no_truncation()
        special = [
            number for name in SPECIAL if (number := tokenizer.token_to_id(name)) is not None
        ]
        if len(special) < len(SPECIAL):
            raise InputError(f"The tokenizer must have the tokens {' '.join(SPECIAL)}.")
        self.pad, unknown, self.first, self.separator, self.mask = special
        self.length, self.vocabulary = length, tokenizer.get_vocab_size()
        # A long sentence goes on in the next piece, so that no text is dropped.
        room = (length - 3) // 2
        encodings = tokenizer.encode_batch_fast(list(sentences), add_special_tokens=False)
        self.pieces = [
            ids[start : start + room]
            for ids in (np.array(encoding.ids, np.int32) for encoding in encodings)
            for start in range(0, len(ids), room)
        ]
        if len(self.pieces) < 3:
            raise InputError("The text is too short: pairs need at least 3 sentences.")
        if np.mean(np.concatenate(self.pieces) == unknown) > _MOST_UNKNOWN:
            raise InputError("The model knows less than half of the text's tokens.")

    def batch(self, rng: np.random.Generator, count: int) -> Batch:
        rows = [self._pair(rng, is_random=row % 2) for row in range(count)]
        return Batch(*(np.array(column) for column in zip(*rows, strict=True)))

    def _pair(self, rng: np.random.Generator, is_random: int) -> Batch:
        count = len(self.pieces)
        index = rng.integers(count - 1)
        # Any piece but this one and the next.
        other = (index + rng.integers(2, count)) % count if is_random else index + 1
        a, b = self.pieces[index], self.pieces[other]
        used, place = len(a) + len(b) + 3, np.arange(self.length)
        tokens = np.full(self.length, self.pad, np.int32)
        tokens[:used] = [self.first, *a, self.separator, *b, self.separator]

        words = np.delete(place[:used], [0, len(a) + 1, used - 1])
        chosen = rng.choice(words, _how_many_to_mask(len(words)), replace=False)
        positions, labels = np.full((2, _how_many_to_mask(self.length)), [[0], [IGNORED]], np.int32)
        positions[: len(chosen)], labels[: len(chosen)] = chosen, tokens[chosen]
        # Eight in ten are hidden, one is replaced at random, and one is left.
        fate, strangers = rng.random(len(chosen)), rng.integers(self.vocabulary, size=len(chosen))
        tokens[chosen] = np.select(
            [fate < 0.8, fate < 0.9], [np.array(self.mask), strangers], tokens[chosen]
        )
        segments = ((place > len(a) + 1) & (place < used)).astype(np.int32)
        return Batch(tokens, segments, place < used, positions, labels, np.int32(is_random))


def _how_many_to_mask(words: int) -> int:
    return max(1, round(MASKED_SHARE * words))
