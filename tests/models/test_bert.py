"""Our BERT beside that of `transformers`."""

import shutil

import numpy as np
import optax
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

from fracax.models import Bert, Tokenizer
from tests.examples.tiny_bert import VOCABULARY
from tests.models.side_by_side import train_both

TEXTS = ["hello how are you", "my team won", "?", "nice to meet you too, how are you today"]


def store(kind, folder, **options):
    """A small random BERT, with weights large enough to show any difference."""
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.BertConfig(
        vocab_size=len(VOCABULARY), intermediate_size=24, **sizes, **options
    )
    model = kind(config)
    for parameter in model.parameters():
        parameter.data += 0.3 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    transformers.BertTokenizer(VOCABULARY).save_pretrained(folder)
    return model.eval()


def in_torch(tokens):
    names = ("input_ids", "attention_mask", "token_type_ids")
    return {name: torch.tensor(array).long() for name, array in zip(names, tokens, strict=True)}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bert")
    store(transformers.BertForPreTraining, folder)
    return folder


@pytest.fixture(scope="module")
def tokens(folder):
    return Tokenizer.from_pretrained(folder)(TEXTS, TEXTS[::-1], length=16)


@pytest.mark.parametrize("kind", ["Model", "ForMaskedLM", "ForTokenClassification"])
def test_hidden_states_whatever_the_heads(kind, tokens, tmp_path):
    theirs = store(getattr(transformers, f"Bert{kind}"), tmp_path)
    ours = Bert.from_pretrained(tmp_path)
    assert (ours.classifier, ours.token_head is not None) == (None, kind == "ForMaskedLM")
    expected = theirs(**in_torch(tokens), output_hidden_states=True).hidden_states
    np.testing.assert_allclose(
        ours.hidden_states(tokens), torch.stack(expected).detach(), atol=1e-4
    )
    with pytest.raises(ValueError, match="Make it with `classes`"):
        ours.classify(tokens)


def test_the_pretraining_heads_there_and_back(folder, tokens, tmp_path):
    ours = Bert.from_pretrained(folder)
    ours.save_pretrained(tmp_path)
    words, sentences = ours.pretraining_logits(tokens, np.tile([1, 3], (4, 1)))
    for path in (folder, tmp_path):
        expected = transformers.BertForPreTraining.from_pretrained(path)(**in_torch(tokens))
        np.testing.assert_allclose(words, expected[0].detach()[:, [1, 3]], atol=1e-4)
        np.testing.assert_allclose(sentences, expected[1].detach(), atol=1e-4)


def test_a_new_classifier_trains_as_in_pytorch_and_keeps_its_names(folder, tokens, tmp_path):
    ours, labels = Bert.from_pretrained(folder, classes=["z", "é", "a"]), np.array([0, 2, 1, 2])
    ours.save_pretrained(tmp_path)
    theirs = transformers.AutoModelForSequenceClassification.from_pretrained(tmp_path)
    assert theirs.config.id2label == {0: "z", 1: "é", 2: "a"}
    cross_entropy = optax.softmax_cross_entropy_with_integer_labels
    losses = train_both(
        ours,
        lambda model: cross_entropy(model.classify(tokens), labels).mean(),
        theirs,
        lambda model: model(**in_torch(tokens), labels=torch.tensor(labels)).loss,
    )
    np.testing.assert_allclose(*losses, rtol=1e-4)
    assert losses[0][-1] < losses[0][0] - 0.02
    theirs.save_pretrained(tmp_path)
    again = Bert.from_pretrained(tmp_path)
    assert again.classes == ours.classes
    np.testing.assert_allclose(again.classify(tokens), ours.classify(tokens), atol=1e-4)


def test_minilm_by_name():
    name = "sentence-transformers/all-MiniLM-L6-v2"
    tokens = Tokenizer.from_pretrained(name)(TEXTS, length=16)
    inputs = transformers.AutoTokenizer.from_pretrained(name)(
        TEXTS, return_tensors="pt", padding="max_length", max_length=16
    )
    expected = transformers.AutoModel.from_pretrained(name)(**inputs).last_hidden_state
    np.testing.assert_allclose(Bert.from_pretrained(name)(tokens), expected.detach(), atol=1e-4)


@given(first=st.integers(1, 12), second=st.integers(1, 12), length=st.sampled_from([7, 11, 19]))
def test_pairs_are_cut_as_in_transformers(folder, first, second, length):
    pair = ["hello " * first], ["you " * second]
    ours = Tokenizer.from_pretrained(folder)(*pair, length=length)
    theirs = transformers.AutoTokenizer.from_pretrained(folder)(
        *pair, max_length=length, truncation=True, padding="max_length"
    )
    assert {name: array.tolist() for name, array in in_torch(ours).items()} == dict(theirs)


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
    transformers.BertTokenizer(VOCABULARY, model_max_length=77, **options).save_pretrained(source)
    if not has_config:
        (source / "tokenizer_config.json").unlink()
    for kind in (Bert, Tokenizer):
        kind.from_pretrained(source).save_pretrained(saved)
    theirs = transformers.AutoTokenizer.from_pretrained(saved)
    assert theirs.tokenize("Café 中文") == expected
    assert (theirs.model_max_length == 77) == has_config
    (ours,) = Tokenizer.from_pretrained(saved).encode(["Café 中文"])
    assert theirs.convert_ids_to_tokens(ours) == expected
