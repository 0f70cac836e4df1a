"""The BERT example, with `transformers` for a reference."""

from common import text

import numpy as np

import bert as script
from benchmarks.pretrained_bert import largest_difference
from fracax.models import Tokenizer
from tests.examples import tiny_bert

LINES = text.DIALOGUE.read_text(encoding="utf-8").splitlines()


def test_continues_training_and_saves_a_model_that_transformers_reads(tmp_path):
    tiny_bert.write(tmp_path)
    (tmp_path / "text.txt").write_text("\n".join(LINES * 5), encoding="utf-8")
    options = [f"--text={tmp_path}/text.txt", f"--model={tmp_path}", f"--output={tmp_path}"]
    rows = script.main([*options, "--learning-rate=1e-2", "--length=32", "--steps=60"])
    assert rows[-1]["held-out token loss"] < rows[0]["held-out token loss"] - 0.3
    pairs = text.Pairs(LINES, Tokenizer.from_pretrained(tmp_path / "model-1"), 32)
    assert largest_difference(tmp_path / "model-1", pairs.batch(np.random.default_rng(0), 6)) < 1e-4


def test_comparison(tmp_path):
    options = ["--optimizers=fsgd", "--orders", "1", "1.9", "--rates", "0.1", "1e9"]
    paper, tuned = script.main(["--quick", *options, f"--output={tmp_path}"])
    assert float(tuned["1.9"]) < float(paper["1.9"]) / 2
    assert (tmp_path / "boxes.png").exists()
