"""Regenerates the BBOB page. Runs are kept until their code changes."""

import argparse

import jax

from benchmarks.bbob import scores, short, smooth, speed


def run_peers() -> None:
    """Fills the cache, and publishes nothing."""
    scores.run_peers()
    short.run_peers()
    smooth.run_peers()


PARTS = {
    "peers": run_peers,
    "scores": scores.main,
    "short": short.main,
    "smooth": smooth.main,
    "speed": lambda: speed.main(speed.FASTEST),
    "speed-of-all": speed.main,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--only", choices=PARTS, nargs="+", default=["scores", "short", "smooth", "speed"]
    )
    jax.config.update("jax_enable_x64", True)
    for part in parser.parse_args().only:
        PARTS[part]()
