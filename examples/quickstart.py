"""Both halves of fracax: train a Flax network with a fractional Adam, then solve 64 problems."""

import argparse
from pathlib import Path

from common import report

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import optax
from flax import nnx
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import fracax
import fracax.plot

EPOCHS, BATCH = 60, 64
PROBLEMS, DIMS, BOUND = 64, 10, 5.0


def train_on_digits() -> jax.Array:
    """Returns the test accuracy after each epoch."""
    images, labels = load_digits(return_X_y=True)
    split = train_test_split(images / 16, labels, test_size=0.25, stratify=labels, random_state=0)
    train_images, test_images, train_labels, test_labels = map(jnp.asarray, split)

    rngs = nnx.Rngs(0)
    model = nnx.Sequential(nnx.Linear(64, 128, rngs=rngs), nnx.relu, nnx.Linear(128, 10, rngs=rngs))
    chain = optax.chain(fracax.scale_by_caputo(1.9, basis="rms"), optax.adam(1e-3))
    graph, state = nnx.split((model, nnx.Optimizer(model, chain, wrt=nnx.Param)))

    def loss(model: nnx.Sequential, batch: jax.Array) -> jax.Array:
        logits = model(train_images[batch])
        return optax.softmax_cross_entropy_with_integer_labels(logits, train_labels[batch]).mean()

    def step(state: nnx.State, batch: jax.Array) -> tuple[nnx.State, None]:
        model, optimizer = nnx.merge(graph, state)
        optimizer.update(model, nnx.grad(loss)(model, batch))
        return nnx.state((model, optimizer)), None

    def epoch(state: nnx.State, key: jax.Array) -> tuple[nnx.State, jax.Array]:
        shape = (len(train_labels) // BATCH, BATCH)
        state, _ = jax.lax.scan(
            step, state, jax.random.choice(key, len(train_labels), shape, False)
        )
        model, _ = nnx.merge(graph, state)
        return state, jnp.mean(model(test_images).argmax(axis=1) == test_labels)

    return jax.lax.scan(epoch, state, jax.random.split(jax.random.key(0), EPOCHS))[1]


def rastrigin(x: jax.Array, centre: jax.Array) -> jax.Array:
    """A bowl with a local minimum at every whole step from `centre`."""
    return jnp.sum((x - centre) ** 2 + 20 * jnp.sin(jnp.pi * (x - centre)) ** 2)


def solve(key: jax.Array, centre: jax.Array) -> fracax.Result:
    box = jnp.full_like(centre, BOUND)
    return fracax.hmc_pso(rastrigin, -box, box, key=key, args=(centre,), target=1e-6, history=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--picture", type=Path, default=Path("output/quickstart.png"))
    picture = parser.parse_args().picture

    accuracy = train_on_digits()
    print(f"Digits, Adam at order 1.9: {accuracy[-1]:.1%} test accuracy")

    centres = jax.random.uniform(jax.random.key(1), (PROBLEMS, DIMS), minval=-4, maxval=4)
    keys = jax.random.split(jax.random.key(2), PROBLEMS)
    results = jax.jit(jax.vmap(solve))(keys, centres)
    print(
        f"Rastrigin in {DIMS} dimensions: {results.success.sum()} of {PROBLEMS} solved, "
        f"in a median of {jnp.median(results.nfev):,.0f} evaluations"
    )

    figure, (left, middle, right) = plt.subplots(1, 3, figsize=(13, 4), layout="constrained")
    left.plot(range(1, EPOCHS + 1), accuracy)
    left.set(title="Digits, Adam at order 1.9", xlabel="Epoch", ylabel="Test accuracy")
    fracax.plot.convergence(results, ax=middle).set_title(f"{PROBLEMS} problems in one vmap")
    centre = jnp.array([2.0, -1.0])
    flat = solve(keys[0], centre)
    fracax.plot.landscape(rastrigin, -BOUND, BOUND, flat, args=(centre,), ax=right)
    report.save_figure(picture, figure)


if __name__ == "__main__":
    main()
