"""The largest difference between our `bert-base-uncased` and that of `transformers`."""

from pathlib import Path

from common import text

import jax
import numpy as np
import torch
import transformers

from models import bert, bert_files


def largest_difference(folder: Path, batch: bert.Batch) -> float:
    """Over the masked tokens' logits, the next-sentence logits and the loss."""
    rows, slots = np.nonzero(batch.labels != bert.IGNORED)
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
    ours = jax.jit(lambda m: (*m(batch), sum(bert.losses(m, batch))))(bert_files.load(folder)[0])
    return float(np.max([np.abs(a - b).max() for a, b in zip(ours, expected, strict=True)]))


if __name__ == "__main__":
    folder = bert_files.locate("google-bert/bert-base-uncased")
    sentences = text.read_sentences(text.DIALOGUE, "utf-8")
    batch = text.Pairs(sentences, bert_files.load(folder)[1], 32).batch(np.random.default_rng(0), 6)
    print(f"Largest difference: {largest_difference(folder, batch):.1e}")
