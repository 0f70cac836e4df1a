"""Checks that every part of the library compiles for an H100. Each is a function of a key."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from flax import nnx

import fracax
from benchmarks.h100.compiler import compile_for_h100
from fracax import stepwise
from fracax.models import Bert, BertConfig, Discriminator, Generator, ResNet18, Tokens

Program = Callable[[jax.Array], Any]
LOWER, UPPER = [-5] * 10, 5
OPTIMIZERS = [
    fracax.fsgd,
    fracax.fadam,
    fracax.fadamw,
    fracax.fadan,
    fracax.frmsprop,
    fracax.fadadelta,
]


def rosenbrock(x: jax.Array) -> jax.Array:
    return jnp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def solve(**options: Any) -> Program:
    return lambda key: fracax.hmc_pso(rosenbrock, LOWER, UPPER, key=key, **options)


def noisy_solve(key: jax.Array) -> fracax.Result:
    def noisy(x: jax.Array, key: jax.Array) -> jax.Array:
        return rosenbrock(x) + jax.random.normal(key)

    return fracax.hmc_pso(noisy, LOWER, UPPER, key=key, stochastic=True)


def derivative_of_a_fit(key: jax.Array) -> jax.Array:
    def rate(data: jax.Array) -> tuple[jax.Array, fracax.FitResult]:
        def residuals(x: jax.Array) -> jax.Array:
            return x[0] * jnp.exp(-x[1] * jnp.arange(20.0)) - data

        fit = fracax.least_squares(residuals, [0, 0], 5, key=key)
        return fit.x[1], fit

    return jax.grad(rate, has_aux=True)(jax.random.uniform(key, (20,)))


def ask_and_tell(key: jax.Array) -> fracax.Result:
    def generation(state: Any, _: None) -> tuple[Any, None]:
        points = stepwise.ask(state)
        return stepwise.tell(state, points, jax.vmap(rosenbrock)(points)), None

    state, _ = jax.lax.scan(generation, stepwise.init([-5] * 3, UPPER, key=key), length=100)
    return stepwise.result(state)


def updates(key: jax.Array) -> list:
    """Each optimizer, with the bases in turn and a traced order."""
    weights, gradient = jax.random.normal(key, (2, 4096))
    nu, bases = 1 + jax.random.uniform(key), ["gradient", "rms", "parameter", "step"] * 2
    built = [new(1e-3, nu, basis=basis) for new, basis in zip(OPTIMIZERS, bases, strict=False)]  # type: ignore[operator]
    return [each.update(gradient, each.init(weights), weights) for each in built]


def swarm_gradient(loss_fn: Callable, **options: Any) -> Program:
    def gradient(key: jax.Array) -> jax.Array:
        logits, labels = jax.random.normal(key, (128, 10)), jax.random.randint(key, (128,), 0, 10)
        return jax.grad(fracax.swarm_loss(loss_fn, **options))(logits, labels, key)

    return gradient


def training_step(build: Callable[[nnx.Rngs], Any], loss: Callable) -> Program:
    def step(key: jax.Array) -> Any:
        # Drawing each array apart would take longer to compile than the step.
        graph, blanks = nnx.split(nnx.eval_shape(lambda: build(nnx.Rngs(0))))
        number = jax.random.normal(key)
        weights = jax.tree.map(lambda blank: jnp.full(blank.shape, number), blanks)
        model = nnx.merge(graph, jax.lax.optimization_barrier(weights))
        optimizer = nnx.Optimizer(model, fracax.fadam(1e-3, 1.5), wrt=nnx.Param)
        optimizer.update(model, nnx.grad(loss)(model, key))
        return nnx.state(model)

    return step


def _cross_entropy(logits: jax.Array) -> jax.Array:
    labels = jnp.arange(len(logits)) % logits.shape[1]
    return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()


def _bert_loss(model: Bert, key: jax.Array) -> jax.Array:
    ids = jax.random.randint(key, (8, 64), 0, model.config.vocab_size)
    return _cross_entropy(model.classify(Tokens(ids, ids > 0, 0 * ids), nnx.Rngs(key)))


def _is_wrong(logits: jax.Array, labels: jax.Array) -> jax.Array:
    return jnp.mean(logits.argmax(-1) != labels)


PROGRAMS: dict[str, Program] = {
    "A solve as published": solve(adapt=False),
    "The optimizers": updates,
    "Many solves": lambda key: jax.vmap(solve(optima=4, history=8))(jax.random.split(key, 8)),
    "A constrained solve with gradients": solve(gradient=True, constraints=jnp.sum),
    "A noisy solve": noisy_solve,
    "A fit and its derivative": derivative_of_a_fit,
    "Ask and tell": ask_and_tell,
    "swarm_loss": swarm_gradient(_is_wrong),
    "swarm_loss as published": swarm_gradient(_is_wrong, adapt=False),
    "swarm_loss of a metric": swarm_gradient(_is_wrong, per_example=False),
    "BERT": training_step(
        lambda rngs: Bert(BertConfig(num_hidden_layers=1), classes=2, rngs=rngs), _bert_loss
    ),
    "ResNet-18": training_step(
        lambda rngs: ResNet18(10, rngs=rngs),
        lambda model, key: _cross_entropy(
            model(jax.random.normal(key, (8, 64, 64, 3)), train=True)
        ),
    ),
    "The GAN": training_step(
        lambda rngs: tuple(
            kind(convolutional=True, rngs=rngs) for kind in (Generator, Discriminator)
        ),
        lambda pair, key: nnx.softplus(-pair[1](pair[0].sample(key, 32))).mean(),
    ),
}


if __name__ == "__main__":
    for name, program in PROGRAMS.items():
        compile_for_h100(program, jax.random.key(0))
        print(f"Compiled for an H100: {name}", flush=True)
