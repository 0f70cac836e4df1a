"""Regenerates the BBOB page. Finished runs are kept in `output/bbob`: delete them to run again."""

import argparse

import jax

from benchmarks.bbob import scores, smooth, speed

PARTS = {"scores": scores.main, "smooth": smooth.main, "speed": speed.main}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=PARTS, nargs="+", default=list(PARTS))
    jax.config.update("jax_enable_x64", True)
    for part in parser.parse_args().only:
        PARTS[part]()
