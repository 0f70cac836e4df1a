"""Run each as a module from the repository's root: `python -m benchmarks.optimizers`."""

import sys
from pathlib import Path

# The examples import each other by bare name, as scripts do.
sys.path.append(str(Path(__file__).parent.parent / "examples"))
