"""A whole training step of each example's model: with and without the factor, and in PyTorch."""

import functools
from collections.abc import Callable
from typing import Any

from common import text
from common.classification import Trainer
from common.data import Split
from common.losses import squared_error
from common.sweep import Sweep, grid

import adaswarm.nn
import jax
import jax.numpy as jnp
import numpy as np
import torch
import transformers
from flax import nnx

import bert_pretrained
import fracax
import resnet18
from benchmarks import torch_models
from benchmarks.optimizers import NU, RATE, TORCH_DEVICE, foreach, torch_finished
from benchmarks.report import publish, race
from fracax.models import Bert, BertConfig, ResNet18
from models import gan, pretraining

Steps = dict[str, Callable[[], Any]]
KEY, RNG = jax.random.key(0), np.random.default_rng(0)
# Times do not depend on the pixels.
IMAGES, LABELS = (
    RNG.integers(256, size=(128, 28, 28, 1), dtype=np.uint8),
    RNG.integers(10, size=128),
)
GAN_STEPS = 200


def torch_update(model: torch.nn.Module) -> Callable[[torch.Tensor], None]:
    """FAdam in PyTorch's fastest stock form."""
    weights = list(model.to(TORCH_DEVICE).parameters())
    optimizer = torch.optim.Adam(weights, RATE, fused=True)
    return lambda loss: foreach(optimizer, weights, list(torch.autograd.grad(loss, weights)))


def tensor(array: Any) -> torch.Tensor:
    return torch.tensor(array, device=TORCH_DEVICE)


class Looping:
    """Feeds a step its own donated state. The step's last output is its loss."""

    def __init__(self, step: Callable, state: tuple, *arguments: Any):
        self.step, self.state, self.arguments = step, list(state), arguments

    def __call__(self) -> list:
        *self.state, _ = self.step(*self.state, *self.arguments)
        return self.state


def resnet_steps(batch: int = 32) -> Steps:
    split = Split(IMAGES, LABELS)
    trainer = Trainer(
        ResNet18(10, channels=1, small_images=True, rngs=nnx.Rngs(0)), split, split, batch
    )
    steps: Steps = {}
    for name in ("adam", "fadam", "swarm", "swarm-paper"):
        method = resnet18.build_method(name, RATE, NU)
        arguments = trainer.train, np.arange(batch), np.uint32([0, 1])  # type: ignore[arg-type]
        steps[name] = Looping(trainer.compile_step(method), (trainer.start(method),), *arguments)
    model, labels = torch_models.resnet18(1), tensor(LABELS[:batch])
    update, images = torch_update(model), tensor(IMAGES[:batch]).permute(0, 3, 1, 2) / 127.5 - 1
    steps["torch"] = lambda: update(torch.nn.functional.cross_entropy(model(images), labels))
    return steps


def bert_steps() -> Steps:
    sentences = [" ".join(map(str, RNG.integers(1000, size=30))) for _ in range(20)]
    batch = text.Pairs(sentences, text.WordTokenizer(sentences), 64).batch(RNG, 8)
    steps: Steps = {}
    for name, nu in {"adam": 1, "fadam": NU}.items():
        model, optimizer = (
            Bert(BertConfig(), pretraining=True, rngs=nnx.Rngs(0)),
            fracax.fadam(RATE, nu),
        )
        state = model, optimizer.init(model)
        steps[name] = Looping(bert_pretrained.compile_step(optimizer), state, batch, KEY)

    theirs = transformers.BertForPreTraining(transformers.BertConfig())
    update, inputs = torch_update(theirs), pretraining.Batch(*(tensor(a).long() for a in batch))

    def step() -> None:
        # As in ours, only the masked positions go through the token head.
        states = theirs.bert(inputs.tokens, inputs.present, inputs.segments)
        masked = states.last_hidden_state.take_along_dim(inputs.positions[..., None], 1)
        tokens, sentences = theirs.cls(masked, states.pooler_output)
        loss = functools.partial(
            torch.nn.functional.cross_entropy, ignore_index=pretraining.IGNORED
        )
        update(
            loss(tokens.flatten(0, 1), inputs.labels.ravel()) + loss(sentences, inputs.is_random)
        )

    return steps | {"torch": step}


def gan_steps(batch: int = 32) -> Steps:
    class Plain(gan.Gan):
        def _optimizer(self, setting: Any) -> Any:
            return fracax.fadam(setting.learning_rate, 1)

    steps: Steps = {}
    for name, kind in {"adam": Plain, "fadam": gan.Gan}.items():
        sweep = Sweep(kind("fadam", "gradient", batch, 1, False), IMAGES, GAN_STEPS)
        steps[name] = functools.partial(sweep, grid([NU], [RATE], [0]))
    generator, discriminator = torch_models.mlp(100, 128, 784), torch_models.mlp(784, 128, 1)
    updates, images = (
        [torch_update(generator), torch_update(discriminator)],
        tensor(IMAGES).flatten(1),
    )

    def fake() -> torch.Tensor:
        return generator(torch.randn(batch, 100, device=TORCH_DEVICE)).sigmoid()

    def run() -> None:
        for index in torch.randint(len(images), (GAN_STEPS, batch)):
            with torch.no_grad():
                fakes = fake()
            updates[1](torch_models.discriminator_loss(discriminator, images[index] / 255, fakes))
            updates[0](-torch.nn.functional.logsigmoid(discriminator(fake())).mean())

    return steps | {"torch": run}


def loss_alone() -> None:
    """The value and the gradient of a squared error, with a population of 64 for each example."""
    rows = []
    for shape in [(128, 1), (128, 10), (4096, 100)]:
        outputs, targets = RNG.standard_normal((2, *shape), np.float32)
        ours = jax.jit(jax.value_and_grad(fracax.swarm_loss(squared_error)))
        runs: Steps = {
            "ours": functools.partial(ours, jnp.asarray(outputs), jnp.asarray(targets), KEY)
        }
        # Its quickest split of that budget: many particles, and one move.
        theirs = adaswarm.nn.SwarmLoss(lambda y, t: (y - t) ** 2, swarm_size=32, iterations=1)
        pair = tensor(outputs).requires_grad_(), tensor(targets)
        runs["theirs"] = torch_finished(lambda loss, pair: loss(*pair).backward(), theirs, pair)
        own, other = race(runs).values()
        rows.append(
            [
                "{:,} x {}".format(*shape),
                f"{own * 1e3:.2f}",
                f"{other * 1e3:.2f}",
                f"{other / own:.1f}x",
            ]
        )
    publish("swarm-loss-times", ["Outputs", "`swarm_loss`, ms", "`SwarmLoss`, ms", "Ratio"], rows)


def main() -> None:
    rows = []
    for label, build, count, rounds in [
        ("GAN, 32 images", gan_steps, GAN_STEPS, 5),
        ("BERT-base, 8 x 64 tokens", bert_steps, 1, 4),
        ("ResNet-18, 32 images", resnet_steps, 1, 5),
    ]:
        steps = build()
        times = race(steps | {"torch": torch_finished(steps["torch"])}, rounds, repeats=2)
        added = [
            f"{times[n] / times['adam'] - 1:+.1%}" if n in times else ""
            for n in ("fadam", "swarm", "swarm-paper")
        ]
        speed = f"{times['torch'] / times['fadam']:.2f}x"
        rows.append([label, f"{times['adam'] / count * 1e3:,.1f}", *added, speed])
    headers = [
        "",
        "Adam, ms",
        "The factor",
        "`swarm_loss`",
        "`adapt=False`",
        "PyTorch's FAdam over ours",
    ]
    publish("model-steps", headers, rows)
    loss_alone()


if __name__ == "__main__":
    main()
