"""The largest difference between our `bert-base-uncased` and that of `transformers`."""

from pathlib import Path

from common import text

import jax
import numpy as np
import torch
import transformers

from fracax.models import Bert, Tokenizer
from models import pretraining


def largest_difference(folder: str | Path, batch: pretraining.Batch) -> float:
    """Over the masked tokens' logits, the next-sentence logits and the loss."""
    rows, slots = np.nonzero(batch.labels != pretraining.IGNORED)
    labels = np.full(batch.tokens.shape, -100)
    labels[rows, batch.positions[rows, slots]] = batch.labels[rows, slots]
    inputs = {
        "input_ids": batch.tokens,
        "attention_mask": batch.present,
        "token_type_ids": batch.segments,
        "labels": labels,
        "next_sentence_label": batch.is_random,
    }
    with torch.no_grad():
        model = transformers.BertForPreTraining.from_pretrained(folder).eval()
        theirs = model(**{name: torch.tensor(value).long() for name, value in inputs.items()})
    tokens = np.take_along_axis(theirs.prediction_logits.numpy(), batch.positions[..., None], 1)
    expected = tokens, theirs.seq_relationship_logits.numpy(), theirs.loss.numpy()
    run = jax.jit(lambda m: (*pretraining.logits(m, batch), sum(pretraining.losses(m, batch))))
    ours = run(Bert.from_pretrained(folder))
    return float(np.max([np.abs(a - b).max() for a, b in zip(ours, expected, strict=True)]))


if __name__ == "__main__":
    folder = "google-bert/bert-base-uncased"
    sentences = text.read_sentences(text.DIALOGUE, "utf-8")
    batch = text.Pairs(sentences, Tokenizer.from_pretrained(folder), 32).batch(
        np.random.default_rng(0), 6
    )
    print(f"Largest difference: {largest_difference(folder, batch):.1e}")
