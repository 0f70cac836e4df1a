"""Regenerates the tables of `minimize`."""

import argparse

from benchmarks.tuning import quality, speed

PARTS = {"quality": quality.main, "speed": speed.main}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=PARTS, nargs="+", default=list(PARTS))
    for part in parser.parse_args().only:
        PARTS[part]()
