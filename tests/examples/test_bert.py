"""Our BERT beside that of `transformers`."""

import shutil

from common import text

import numpy as np
import pytest
import torch
import transformers

import bert as script
from benchmarks.pretrained_bert import largest_difference
from models import bert_files
from tests.examples import tiny_bert

LINES = text.DIALOGUE.read_text(encoding="utf-8").splitlines()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A small random BERT, with weights large enough to show any difference."""
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.BertConfig(
        vocab_size=len(tiny_bert.VOCABULARY), intermediate_size=24, **sizes
    )
    model, folder = transformers.BertForPreTraining(config), tmp_path_factory.mktemp("bert")
    for parameter in model.parameters():
        parameter.data += 0.3 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    transformers.BertTokenizer(tiny_bert.VOCABULARY).save_pretrained(folder)
    return folder


def assert_matches_transformers(folder):
    pairs = text.Pairs(LINES, bert_files.load(folder)[1], 32)
    assert largest_difference(folder, pairs.batch(np.random.default_rng(0), 6)) < 1e-4


def test_matches_transformers(folder):
    assert_matches_transformers(folder)


def test_continues_training_and_saves_a_model_that_transformers_reads(folder, tmp_path):
    (tmp_path / "text.txt").write_text("\n".join(LINES * 5), encoding="utf-8")
    options = [f"--text={tmp_path}/text.txt", f"--model={folder}", f"--output={tmp_path}"]
    rows = script.main([*options, "--learning-rate=1e-2", "--length=32", "--steps=60"])
    assert rows[-1]["held-out token loss"] < rows[0]["held-out token loss"] - 0.3
    assert_matches_transformers(tmp_path / "model-1")


@pytest.mark.parametrize("has_config", [True, False])
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, ["cafe", "中", "文"]),
        ({"do_lower_case": False}, ["Café", "中", "文"]),
        ({"strip_accents": False, "tokenize_chinese_chars": False}, ["café", "中文"]),
    ],
)
def test_a_saved_model_gives_the_same_tokens(folder, tmp_path, options, expected, has_config):
    source, saved = shutil.copytree(folder, tmp_path / "source"), tmp_path / "saved"
    original = transformers.BertTokenizer(tiny_bert.VOCABULARY, model_max_length=77, **options)
    original.save_pretrained(source)
    if not has_config:
        (source / "tokenizer_config.json").unlink()
    bert_files.save(bert_files.load(source)[0], source, saved)
    theirs = transformers.AutoTokenizer.from_pretrained(saved)
    assert theirs.tokenize("Café 中文") == expected
    assert (theirs.model_max_length == 77) == has_config
    (ours,) = bert_files.load(saved)[1].encode(["Café 中文"])
    assert theirs.convert_ids_to_tokens(ours) == expected


def test_comparison(tmp_path):
    options = ["--optimizers=fsgd", "--orders", "1", "1.9", "--rates", "0.1", "1e9"]
    paper, tuned = script.main(["--quick", *options, f"--output={tmp_path}"])
    assert float(tuned["1.9"]) < float(paper["1.9"]) / 2
    assert (tmp_path / "boxes.png").exists()
