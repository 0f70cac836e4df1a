"""Trains ResNet-18 with the swarm's gradient, fractional optimizers and the usual optimizers.

Run the same command again to resume it.
"""

import argparse
import zlib
from collections.abc import Sequence

from common import data, options, report
from common.classification import History, Method, Trainer, has_diverged
from common.losses import autodiff, control, cross_entropy, zero_one
from common.optimizers import FRACTIONAL

import jax
import matplotlib.pyplot as plt
import optax
from flax import nnx

import fracax
from fracax.models import ResNet18

# Each optimizer's customary rate; none is tuned.
RATES = {"adagrad": 1e-2, "adadelta": 1.0, "fadadelta": 1.0, "fsgd": 1e-2}
USUAL_RATE = 1e-3
STOCK = ["adam", "adagrad", "adadelta", "rmsprop", "nadam"]
# These go through Adam.
LOSSES = {
    "swarm": fracax.swarm_loss(cross_entropy),
    "swarm-0-1": fracax.swarm_loss(zero_one),
    "swarm-paper": fracax.swarm_loss(cross_entropy, adapt=False),
    "control": autodiff(control),
}


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = options.new_parser(__doc__, "resnet18")
    options.add_data(parser, data.NAMES)
    add, usual = parser.add_argument, [*STOCK, *LOSSES, "fsgd", "fadam"]
    add(
        "--methods", choices=[*STOCK, *LOSSES, *FRACTIONAL], nargs="+", default=usual, help="to run"
    )
    add("--nu", type=options.order, default=1.5, help="of the fractional optimizers")
    add("--learning-rate", type=options.positive, help="one for all, instead of each one's own")
    add("--epochs", type=options.count, default=20, help="passes over the training images")
    add("--batch-size", type=options.count, default=128, help="over all devices")
    add("--width", type=options.count, default=64, help="channels of the first stage")
    add("--images", type=options.count, help="use only this many of each split")
    quick = {"epochs": 2, "width": 8, "images": 2000, "batch_size": 32}
    return options.parse(parser, arguments, dataset="mnist-5k", **quick)


def build_method(name: str, rate: float, nu: float) -> Method:
    if name in LOSSES:
        return Method(optax.adam(rate), LOSSES[name])
    optimizer = FRACTIONAL[name](rate, nu) if name in FRACTIONAL else getattr(optax, name)(rate)
    return Method(optimizer, autodiff(cross_entropy))


def main(arguments: Sequence[str] | None = None) -> list[report.Row]:
    args = parse(arguments)
    train, test = (
        split.take(slice(args.images)) for split in data.load(args.dataset, args.data_dir)
    )
    sizes = {"channels": train.images.shape[-1], "width": args.width}
    model = ResNet18(data.CLASSES, **sizes, small_images=True, rngs=nnx.Rngs(args.seed))
    trainer = Trainer(model, train, test, args.batch_size)
    size = optax.tree.size(nnx.state(model, nnx.Param))
    print(
        f"ResNet-18 of {size:,} parameters on {len(train.labels):,} images of {args.dataset}, "
        f"in batches of {trainer.batch_size} on {jax.local_device_count()} device(s)"
    )
    # A checkpoint is named after all that shapes its run, so that no other run resumes from it.
    digest = zlib.crc32(b"".join(array.tobytes() for array in (*train, *test)))
    run = f"{args.dataset}-{digest:08x}-width{args.width}-batch{trainer.batch_size}-seed{args.seed}"

    histories: dict[str, History] = {}
    rows = []
    for name in args.methods:
        rate = args.learning_rate or RATES.get(name, USUAL_RATE)
        label = f"{name}-{args.nu}" if name in FRACTIONAL else name
        folder = args.output / "checkpoints" / run / f"{label}-rate{rate}"
        method = build_method(name, rate, args.nu)
        history = histories[label] = trainer.fit(label, method, args.epochs, args.seed, folder)
        accuracy = "diverged" if has_diverged(history) else f"{history[-1]['accuracy']:.1%}"
        print(f"{label}: {accuracy}", flush=True)
        rows.append({"method": label, "rate": rate, "epochs": len(history), "accuracy": accuracy})
    save(args, histories, rows)
    print(report.table(rows))
    return rows


def save(args: argparse.Namespace, histories: dict[str, History], rows: list[report.Row]) -> None:
    figure, axes = plt.subplots(1, 2, figsize=(12, 4.5), layout="constrained")
    labels = {"accuracy": "Test accuracy", "loss": "Each method's own training loss"}
    for ax, (field, label) in zip(axes, labels.items(), strict=True):
        curves = {name: [epoch[field] for epoch in history] for name, history in histories.items()}
        report.draw_curves(ax, curves, "Epoch", label)
    axes[1].set_yscale("log")
    report.save_figure(args.output / "curves.png", figure)
    epochs = [
        {"method": name, "epoch": number, **epoch}
        for name, history in histories.items()
        for number, epoch in enumerate(history, 1)
    ]
    report.save_rows(args.output / "curves.csv", epochs)
    report.save_rows(args.output / "results.csv", rows)


if __name__ == "__main__":
    options.run_script(main)
