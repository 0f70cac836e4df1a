"""Tunes the order and the learning rate of a fractional optimizer."""

from collections.abc import Sequence

from common import options, order_task

import fracax


def main(arguments: Sequence[str] | None = None) -> fracax.StudyResult:
    parser = order_task.new_parser(__doc__, "tune_order")
    args = options.parse(parser, arguments, dataset="mnist-5k", steps=50)
    loss = order_task.validation_loss(args)
    result = fracax.minimize(loss, order_task.BOUNDS, max_evals=64, seed=args.seed, progress=True)
    print(f"Validation loss {result.fun:.3f} at {result.x}")
    return result


if __name__ == "__main__":
    options.run_script(main)
