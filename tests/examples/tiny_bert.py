"""Writes a tiny cased BERT in Hugging Face's format, with only what the examples install."""

import dataclasses
import json
import sys
import tempfile
from pathlib import Path

from common import text

import tokenizers
from flax import nnx

from models import bert_files
from models.bert import Bert, Config

_WORDS = text.word_tokenizer([text.DIALOGUE.read_text(encoding="utf-8")]).vocabulary
_OTHERS = ["[", "]", "MASK", "Café", "café", "cafe", "##s", "中", "文", "中文"]
VOCABULARY = {word: number for number, word in enumerate([*_WORDS, *_OTHERS])}


def write(folder):
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordPiece(VOCABULARY, unk_token="[UNK]"))
    tokenizer.normalizer = tokenizers.normalizers.BertNormalizer(lowercase=False)
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.BertPreTokenizer()
    tokenizer.add_special_tokens(text.SPECIAL)
    config = Config(len(VOCABULARY), 16, 2, 2, 24, 64)
    with tempfile.TemporaryDirectory() as source:
        tokenizer.save(f"{source}/{bert_files.TOKENIZER}")
        Path(source, bert_files.CONFIG).write_text(json.dumps(dataclasses.asdict(config)))
        bert_files.save(Bert(config, nnx.Rngs(0)), Path(source), folder)


if __name__ == "__main__":
    write(Path(sys.argv[1]))
