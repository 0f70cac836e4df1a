"""One optimizer update of a model-sized tree in float32: fracax, plain Optax and PyTorch."""

import functools
import math
from collections.abc import Callable

import jax
import numpy as np
import optax
import torch

import fracax
from benchmarks.report import publish, publish_bars, race, seconds

NU, EPS, RATE = 1.9, 1e-6, 1e-3
GAMMA = math.gamma(2 - NU)
OPTIMIZERS: list[tuple[str, Callable, Callable]] = [
    ("FSGD", fracax.fsgd, optax.sgd),
    ("FAdam", fracax.fadam, optax.adam),
]
TORCH_DEVICE = "cuda" if jax.default_backend() == "gpu" else "cpu"
Shapes = list[tuple[int, ...]]


def resnet18() -> Shapes:
    shapes: Shapes = [(3, 3, 3, 64), (512, 10), (10,)]
    for narrow, wide in [(64, 64), (64, 128), (128, 256), (256, 512)]:
        shapes += [(3, 3, narrow, wide), *[(3, 3, wide, wide)] * 3, *[(wide,)] * 10]
        shapes += [(1, 1, narrow, wide)] * (narrow != wide)
    return shapes


def bert_base() -> Shapes:
    layer: Shapes = [*[(768, 768)] * 4, (768, 3072), (3072, 768), (3072,), *[(768,)] * 9]
    return [(30522, 768), (512, 768), (2, 768), (768, 768), *[(768,)] * 3, *layer * 12]


class JaxStep:
    def __init__(self, optimizer: optax.GradientTransformation, arrays: list[np.ndarray]):
        def step(params: list, state: optax.OptState, gradients: list) -> tuple:
            updates, state = optimizer.update(gradients, state, params)
            return optax.apply_updates(params, updates), state

        params, self.gradients = ([jax.numpy.array(a) for a in arrays] for _ in range(2))
        self.carry = (params, optimizer.init(params))
        jax.block_until_ready((self.carry, self.gradients))
        self.step = jax.jit(step, donate_argnums=(0, 1))

    def __call__(self) -> tuple:
        self.carry = self.step(*self.carry, self.gradients)
        return self.carry

    def temporary_bytes(self) -> int:
        compiled = self.step.lower(*self.carry, self.gradients).compile()
        return compiled.memory_analysis().temp_size_in_bytes  # type: ignore[union-attr]


def listing(optimizer: torch.optim.Optimizer, params: list, gradients: list) -> None:
    """The paper's form: a power and a Gamma function for each tensor."""
    for param, gradient in zip(params, gradients, strict=True):
        gamma = torch.lgamma(torch.tensor(2 - NU)).exp()
        param.grad = gradient * (gradient.abs() + EPS).pow(1 - NU) / gamma
    optimizer.step()


def foreach(optimizer: torch.optim.Optimizer, params: list, gradients: list) -> None:
    factors = torch._foreach_abs(gradients)
    torch._foreach_add_(factors, EPS)
    torch._foreach_pow_(factors, 1 - NU)
    torch._foreach_mul_(factors, gradients)
    torch._foreach_div_(factors, GAMMA)
    for param, scaled in zip(params, factors, strict=True):
        param.grad = scaled
    optimizer.step()


def by_hand(params: list, gradients: list, moments: list, count: torch.Tensor) -> None:
    """The whole step written out for `torch.compile`; Adam if there are moments."""
    count += 1
    for index, (param, gradient) in enumerate(zip(params, gradients, strict=True)):
        update = gradient * torch.exp((1 - NU) * torch.log(gradient.abs() + EPS)) / GAMMA
        if moments:
            mean, square = moments[index]
            mean.lerp_(update, 0.1)
            square.lerp_(update * update, 0.001)
            update = mean / (1 - 0.9**count) / ((square / (1 - 0.999**count)).sqrt() + 1e-8)
        param -= RATE * update


def torch_finished(step: Callable, *arguments: object) -> Callable[[], None]:
    def run() -> None:
        step(*arguments)
        if TORCH_DEVICE == "cuda":
            torch.cuda.synchronize()

    return run


def torch_steps(is_adam: bool, arrays: list[np.ndarray]) -> dict[str, Callable[[], None]]:
    params, gradients = ([torch.tensor(a, device=TORCH_DEVICE) for a in arrays] for _ in range(2))
    stock = functools.partial(torch.optim.Adam if is_adam else torch.optim.SGD, params, lr=RATE)
    moments = [(torch.zeros_like(p), torch.zeros_like(p)) for p in params if is_adam]

    compiled = torch.compile(by_hand, dynamic=False)
    return {
        "foreach + fused": torch_finished(foreach, stock(fused=True), params, gradients),
        "paper's listing": torch_finished(listing, stock(foreach=False), params, gradients),
        "torch.compile": torch_finished(
            compiled, params, gradients, moments, torch.zeros([], device=TORCH_DEVICE)
        ),
    }


def main() -> None:
    rng, rows, costs, bars = np.random.default_rng(0), [], [], {}
    for model, shapes in {"ResNet-18": resnet18(), "BERT-base": bert_base()}.items():
        arrays = [1e-3 * rng.standard_normal(shape, np.float32) for shape in shapes]
        for name, ours, plain in OPTIMIZERS:
            in_jax = {
                "fracax": JaxStep(ours(RATE, NU), arrays),
                "Optax": JaxStep(plain(RATE), arrays),
            }
            steps: dict[str, Callable] = {**in_jax, **torch_steps(name == "FAdam", arrays)}
            first = {key: seconds(step) for key, step in steps.items()}
            times = race(steps)
            label = f"{name}, {model}"
            bars[label] = {key: time / times["fracax"] for key, time in times.items()}
            own = times.pop("fracax")
            rows.append(
                [
                    label,
                    f"{own * 1e3:.1f}",
                    *(f"{t * 1e3:.1f} ({t / own:.2f}x)" for t in times.values()),
                ]
            )
            memory = [step.temporary_bytes() for step in in_jax.values()]
            costs.append([label, *memory, *(f"{first[key]:.1f}" for key in in_jax)])
    publish_bars("optimizers", "Time of one update, over that of fracax", bars)
    publish("optimizer-times", ["ms", "fracax", "Optax, no factor", *list(times)[1:]], rows)
    publish(
        "optimizer-costs", ["", "Temporaries, bytes", "Optax's", "First call, s", "Optax's"], costs
    )


if __name__ == "__main__":
    main()
