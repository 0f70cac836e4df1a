"""Data, options, training and reporting that the examples share."""

from importlib.util import find_spec

if _missing := [name for name in ("flax", "matplotlib", "pooch", "tqdm") if not find_spec(name)]:
    raise ImportError(
        f"The examples need {', '.join(_missing)} and more from the `examples` extra. In the "
        'clone, run `pip install ".[examples]"`.'
    )
