import codecs
import textwrap
import unicodedata

from common import text
from common.options import InputError

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

import bert as script
from benchmarks.pretrained_bert import largest_difference

LINES = text.DIALOGUE.read_text(encoding="utf-8").splitlines()
TOKENIZER = text.word_tokenizer(LINES)
PAIRS = text.Pairs(LINES, TOKENIZER, 32)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A small random BERT, with weights large enough to show any difference."""
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.BertConfig(vocab_size=PAIRS.vocabulary, intermediate_size=24, **sizes)
    model, folder = transformers.BertForPreTraining(config), tmp_path_factory.mktemp("bert")
    for parameter in model.parameters():
        parameter.data += 0.3 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    TOKENIZER.save(str(folder / "tokenizer.json"))
    return folder


def assert_matches_transformers(folder):
    assert largest_difference(folder, PAIRS.batch(np.random.default_rng(0), 6)) < 1e-4


def test_matches_transformers(folder):
    assert_matches_transformers(folder)


def test_continues_training_and_saves_a_model_that_transformers_reads(folder, tmp_path):
    (tmp_path / "text.txt").write_text("\n".join(LINES * 5), encoding="utf-8")
    options = [f"--text={tmp_path}/text.txt", f"--model={folder}", f"--output={tmp_path}"]
    rows = script.main([*options, "--learning-rate=1e-2", "--length=32", "--steps=60"])
    assert rows[-1]["held-out token loss"] < rows[0]["held-out token loss"] - 0.3
    assert_matches_transformers(tmp_path / "model-1")


def test_comparison(tmp_path):
    options = ["--optimizers=fsgd", "--orders", "1", "1.9", "--rates", "0.1", "1e9"]
    paper, tuned = script.main(["--quick", *options, f"--output={tmp_path}"])
    assert float(tuned["1.9"]) < float(paper["1.9"]) / 2
    assert (tmp_path / "boxes.png").exists()


@given(seed=st.integers(0, 2**32))
def test_pairs(seed):
    batch, pieces = PAIRS.batch(np.random.default_rng(seed), 2), [p.tolist() for p in PAIRS.pieces]
    for tokens, segments, present, positions, labels, is_random in zip(*batch, strict=True):
        tokens[positions[labels >= 0]] = labels[labels >= 0]
        a, b = (tokens[present & (segments == side)].tolist() for side in (0, 1))
        assert (a[0], a[-1], b[-1]) == (PAIRS.first, PAIRS.separator, PAIRS.separator)
        assert (pieces.index(b[:-1]) != pieces.index(a[1:-1]) + 1) == is_random
        assert np.sum(labels >= len(text.SPECIAL)) == round(0.15 * (present.sum() - 3))


def test_typed_special_tokens_stay_text():
    pairs = text.Pairs(["the [MASK] is late , is it"] * 3, TOKENIZER, 32)
    assert pairs.mask not in pairs.pieces[0]


SENTENCES = ["The café by the harbour opens at six.", 'She said: "Not today!"', "Why not?"]
CLEAN = "\n".join(SENTENCES)


@pytest.mark.parametrize(
    "saved",
    [
        codecs.BOM_UTF8 + CLEAN.replace("\n", "  \r\n\r\n").encode(),
        unicodedata.normalize("NFD", CLEAN).replace(" ", "\N{NO-BREAK SPACE}").encode(),
        textwrap.fill(CLEAN, 12).encode(),
        CLEAN.replace("\n", " ").encode(),
    ],
    ids=["windows", "mac", "wrapped", "one line"],
)
def test_text_as_people_save_it(tmp_path, saved):
    (tmp_path / "text").write_bytes(saved)
    assert text.read_sentences(tmp_path / "text", "utf-8-sig") == SENTENCES


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        (CLEAN.encode("cp1252"), "--encoding"),
        ("a b".encode("utf-16-le"), "utf-16"),
        (b"", "0 sent"),
    ],
)
def test_bad_text(tmp_path, saved, message):
    (tmp_path / "text").write_bytes(saved)
    with pytest.raises(InputError, match=message):
        script.main([f"--text={tmp_path}/text", f"--model={tmp_path}"])
