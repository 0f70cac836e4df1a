"""From a text file to BERT's batches of masked sentence pairs."""

import itertools
import unicodedata
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from common.options import InputError

import numpy as np
import regex

from fracax.models import Tokenizer
from models.pretraining import IGNORED, Batch

DIALOGUE = Path(__file__).parent.parent / "dialogue.txt"
SPECIAL = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
MAX_BYTES = 2**27
MASKED_SHARE = 0.15
_MOST_UNKNOWN = 0.5
_MOST_WORDS = 30_000
# As in BERT, each punctuation mark and each Chinese character is a word.
_ALONE = r"\p{P}$+<=>^`|~\p{Han}"
_WORD = regex.compile(rf"[{_ALONE}]|[^{_ALONE}\s]+")
_ACCENT_OR_CONTROL = regex.compile(r"\p{Mn}|[^\P{C}\s]")
_SENTENCE_END = regex.compile(
    r"""
    (?(DEFINE)
        # Unicode's list lacks the ellipsis, Tibetan's shad and Greek's question mark, a semicolon.
        (?<stop> [\p{Sentence_Terminal}…།༎] | (?<=\p{Greek}{2}); )
    )
    # Before a space any quote closes, as German's “ does. French sets » off by a space.
    (?&stop) (?: \p{Sentence_Break=Close} | \s[»\u203a] )* (?!\S)
    # Other scripts' stops need no space, but a wide full stop may be a decimal point.
    | (?: [^\P{Sentence_Terminal}.!?\uff0e] | \uff0e(?!\d) ) (?&stop)* [\p{Pe}\p{Pf}]*
    """,
    regex.VERBOSE,
)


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
    ends = [match.end() for match in _SENTENCE_END.finditer(text)]
    sentences = [text[start:end] for start, end in itertools.pairwise([0, *ends, len(text)])]
    lines = [line for line in text.splitlines() if line.strip()]
    parts = sentences if 4 * len(sentences) > len(lines) else lines
    return [sentence for part in parts if (sentence := " ".join(part.split()))]


class WordTokenizer:
    """A token for each lower-case word of the text, as in the paper; the commonest come first."""

    def __init__(self, sentences: Sequence[str]):
        counts = Counter(word for sentence in sentences for word in _words(sentence))
        names = [*SPECIAL, *sorted(counts, key=lambda word: (-counts[word], word))][:_MOST_WORDS]
        self.vocabulary = {name: number for number, name in enumerate(names)}

    def encode(self, sentences: Sequence[str]) -> list[list[int]]:
        unknown = self.vocabulary["[UNK]"]
        return [[self.vocabulary.get(word, unknown) for word in _words(s)] for s in sentences]


def _words(sentence: str) -> list[str]:
    return _WORD.findall(_ACCENT_OR_CONTROL.sub("", unicodedata.normalize("NFD", sentence.lower())))


class Pairs:
    """Draws pairs from consecutive sentences: every second one has a random second half."""

    def __init__(self, sentences: Sequence[str], tokenizer: Tokenizer | WordTokenizer, length: int):
        if not tokenizer.vocabulary.keys() >= set(SPECIAL):
            raise InputError(f"The tokenizer must have the tokens {' '.join(SPECIAL)}.")
        special = (tokenizer.vocabulary[name] for name in SPECIAL)
        self.pad, unknown, self.first, self.separator, self.mask = special
        self.length, self.vocabulary = length, len(tokenizer.vocabulary)
        # A long sentence goes on in the next piece, so that no text is dropped.
        room = (length - 3) // 2
        self.pieces = [
            ids[start : start + room]
            for ids in (np.array(ids, np.int32) for ids in tokenizer.encode(sentences))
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
