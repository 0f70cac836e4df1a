"""Runs an example as a user would: in a new process, with XLA's own defaults."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
ENVIRONMENT = {name: value for name, value in os.environ.items() if name != "XLA_FLAGS"}


def run(script, *arguments, folder):
    command = [sys.executable, ROOT / "examples" / script, *arguments]
    return subprocess.run(command, cwd=folder, env=ENVIRONMENT, capture_output=True, text=True)
