"""Continues a pretrained BERT's training on a text file, and reports the held-out loss."""

import argparse
import math
from collections.abc import Callable

from common import options, report, text
from common.optimizers import FRACTIONAL
from common.options import InputError

import jax
import matplotlib.pyplot as plt
import numpy as np
import optax
from flax import nnx
from tqdm.auto import tqdm

from fracax.models import Bert, Tokenizer
from models.pretraining import IGNORED, Batch, losses

HELD_OUT_PAIRS, CHECKS, LEAST_SENTENCES = 64, 5, 10


def compile_step(optimizer: optax.GradientTransformation) -> Callable:
    def step(model: Bert, moments: optax.OptState, batch: Batch, key: jax.Array) -> tuple:
        loss, gradient = jax.value_and_grad(lambda m: sum(losses(m, batch, nnx.Rngs(key))))(model)
        updates, moments = optimizer.update(gradient, moments, model)
        return optax.apply_updates(model, updates), moments, loss

    return jax.jit(step, donate_argnums=(0, 1))


def held_out_losses(model: Bert, batches: list[Batch]) -> report.Row:
    tokens, sentences = np.array([jax.jit(losses)(model, batch) for batch in batches], float).T
    masked = [np.sum(batch.labels != IGNORED) for batch in batches]
    return {
        "held-out token loss": np.average(tokens, weights=masked),
        "sentence loss": sentences.mean(),
    }


def run(args: argparse.Namespace) -> list[report.Row]:
    sentences = text.read_sentences(args.text, args.encoding)
    if len(sentences) < LEAST_SENTENCES:
        raise InputError(
            f"{args.text} has {len(sentences)} sentence(s), but needs {LEAST_SENTENCES}."
        )
    if args.batch_size < 2:
        raise InputError("--batch-size must be at least 2, for a true and a random pair.")
    with options.as_input_error():
        model = Bert.from_pretrained(args.model, pretraining=True)
        tokenizer = Tokenizer.from_pretrained(args.model)
    if not 5 <= args.length <= (most := model.config.max_position_embeddings):
        raise InputError(f"--length must be from 5 to {most} for this model.")
    cut = len(sentences) - max(3, len(sentences) // 10)
    train, held_out = (
        text.Pairs(part, tokenizer, args.length) for part in (sentences[:cut], sentences[cut:])
    )
    print(f"{cut:,} sentences to train on, and {len(sentences) - cut:,} held out")

    rng = np.random.default_rng(args.seed)
    fixed = [
        held_out.batch(rng, args.batch_size)
        for _ in range(math.ceil(HELD_OUT_PAIRS / args.batch_size))
    ]
    peak = args.learning_rate
    schedule = optax.warmup_cosine_decay_schedule(peak / 10, peak, args.steps // 10, args.steps)
    optimizer = FRACTIONAL[args.optimizer](schedule, args.nu, basis=args.basis)
    step, moments = compile_step(optimizer), optimizer.init(model)
    rows = [{"step": 0, **held_out_losses(model, fixed)}]
    with tqdm(range(1, args.steps + 1), args.optimizer, unit="step") as bar:
        for number in bar:
            key = jax.random.key(rng.integers(2**31))
            model, moments, loss = step(model, moments, train.batch(rng, args.batch_size), key)
            bar.set_postfix(loss=float(loss), refresh=False)
            if number % math.ceil(args.steps / CHECKS) == 0 or number == args.steps:
                rows.append({"step": number, **held_out_losses(model, fixed)})
            if not np.isfinite([loss, *rows[-1].values()]).all():
                raise InputError(f"Training diverged at step {number}. Lower --learning-rate.")

    figure, ax = plt.subplots(layout="constrained")
    for name in list(rows[0])[1:]:
        ax.plot([row["step"] for row in rows], [row[name] for row in rows], "o-", label=name)
    ax.set(xlabel="Step", title=f"{args.optimizer}, order {args.nu}")
    ax.legend()
    report.save_figure(args.output / "held-out.png", figure)
    report.save_rows(args.output / "held-out.csv", rows)
    report.save_model(args.output, model, tokenizer)
    return rows
