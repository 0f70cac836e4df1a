"""The hardware and the versions behind the speed tables."""

import os
import platform
from importlib.metadata import version

import cpuinfo

from benchmarks.report import publish

PACKAGES = [
    "jax",
    "optax",
    "flax",
    "torch",
    "transformers",
    "evosax",
    "cma",
    "modcma",
    "ioh",
    "scipy",
    "adaswarm",
]

if __name__ == "__main__":
    processor = f"{cpuinfo.get_cpu_info()['brand_raw']}, {os.cpu_count()} cores"
    versions = [f"Python {platform.python_version()}", *(f"{p} {version(p)}" for p in PACKAGES)]
    publish("machine", ["Processor", "Versions"], [[processor, ", ".join(versions)]])
