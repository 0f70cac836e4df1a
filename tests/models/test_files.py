"""Model folders, without `transformers`, which would hold `tokenizers` back."""

import json

import huggingface_hub.constants
import pytest

from fracax.models import Bert, Tokenizer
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
    tokenizer = Tokenizer.from_pretrained(path.parent)
    assert tokenizer.vocabulary == tiny_bert.VOCABULARY
    expected = [["Café", "##s", "[", "MASK", "]"], ["[UNK]"]]
    assert list(tokenizer.encode(["Cafés [MASK]", "zzz"])) == [
        [tiny_bert.VOCABULARY[token] for token in sentence] for sentence in expected
    ]


def test_a_model_of_the_hub_is_found_in_its_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(FileNotFoundError, match="cannot be downloaded"):
        Bert.from_pretrained("someone/tiny")
    repository, commit = tmp_path / "models--someone--tiny", "0" * 40
    tiny_bert.write(repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(commit)
    assert Bert.from_pretrained("someone/tiny").config.hidden_size == 16


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda folder: (folder / "config.json").unlink(), "has no config.json"),
        (lambda folder: (folder / "config.json").write_text("{}"), "another model"),
        (lambda folder: (folder / "config.json").write_text('{"model_type": "t5"}'), "not t5"),
        (lambda folder: (folder / "model.safetensors").write_bytes(b"0" * 9), "damaged"),
    ],
)
def test_a_spoiled_folder(tmp_path, spoil, message):
    tiny_bert.write(tmp_path)
    spoil(tmp_path)
    with pytest.raises((OSError, ValueError), match=message):
        Bert.from_pretrained(tmp_path)


def test_what_is_not_a_list_of_texts(tmp_path):
    tiny_bert.write(tmp_path)
    for texts, message in [("hello", "Give a list"), (["hello", float("nan")], "Text 1 is nan")]:
        with pytest.raises(TypeError, match=message):
            Tokenizer.from_pretrained(tmp_path)(texts)
