"""Writes a tiny cased BERT in Hugging Face's format, with only what the examples install."""

import sys
from pathlib import Path

from common import text

import tokenizers
from flax import nnx

from fracax.models import Bert, BertConfig

_WORDS = text.WordTokenizer([text.DIALOGUE.read_text(encoding="utf-8")]).vocabulary
_OTHERS = ["[", "]", "MASK", "Café", "café", "cafe", "##s", "中", "文", "中文"]
VOCABULARY = {word: number for number, word in enumerate([*_WORDS, *_OTHERS])}


def write(folder):
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordPiece(VOCABULARY, unk_token="[UNK]"))
    tokenizer.normalizer = tokenizers.normalizers.BertNormalizer(lowercase=False)
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.BertPreTokenizer()
    tokenizer.add_special_tokens(text.SPECIAL)
    config = BertConfig(len(VOCABULARY), 16, 2, 2, 24, 64)
    Bert(config, pretraining=True, rngs=nnx.Rngs(0)).save_pretrained(folder)
    tokenizer.save(str(folder / "tokenizer.json"))


if __name__ == "__main__":
    write(Path(sys.argv[1]))
