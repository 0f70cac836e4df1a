"""Model folders, without `transformers`, which would hold `tokenizers` back."""

import json

from common.options import InputError

import huggingface_hub.constants
import pytest

from models import bert_files
from tests.examples import tiny_bert


def test_the_tokenizer_adds_pads_and_cuts_nothing(tmp_path):
    tiny_bert.write(tmp_path / "model")
    path = tmp_path / "model" / "tokenizer.json"
    settings = json.loads(path.read_bytes())
    settings["post_processor"] = {
        "type": "BertProcessing",
        "sep": ["[SEP]", 3],
        "cls": ["[CLS]", 2],
    }
    settings["truncation"] = {"max_length": 3, "strategy": "LongestFirst", "stride": 0}
    padding = {"pad_id": 0, "pad_type_id": 0, "pad_token": "[PAD]"}
    settings["padding"] = {"strategy": {"Fixed": 9}, "direction": "Right", **padding}
    path.write_text(json.dumps(settings))
    _, tokenizer = bert_files.load(path.parent)
    assert tokenizer.vocabulary == tiny_bert.VOCABULARY
    expected = [["Café", "##s", "[", "MASK", "]"], ["[UNK]"]]
    assert list(tokenizer.encode(["Cafés [MASK]", "zzz"])) == [
        [tiny_bert.VOCABULARY[token] for token in sentence] for sentence in expected
    ]


def test_a_model_of_the_hub_is_found_in_its_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(InputError, match="cannot be downloaded"):
        bert_files.locate("someone/tiny")
    repository, commit = tmp_path / "models--someone--tiny", "0" * 40
    tiny_bert.write(repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(commit)
    assert bert_files.locate("someone/tiny").samefile(repository / "snapshots" / commit)
