import itertools
import re

import numpy as np

import decisions
from tests.examples.scripts import run


def test_the_route_is_the_quickest_also_with_negative_times():
    steps = 2 * (decisions.SIDE - 1)
    routes = [
        np.cumsum([0, *(decisions.SIDE if step in south else 1 for step in range(steps))])
        for south in itertools.combinations(range(steps), steps // 2)
    ]
    for times in np.random.default_rng(0).normal(size=(20, decisions.SIDE**2)):
        assert decisions.route(times)[::-1] == list(routes[times[routes].sum(axis=1).argmin()])


def test_training_through_the_solver_beats_squared_error(tmp_path):
    output = run("decisions.py", "--steps=150", folder=tmp_path).stdout
    two_stage, ours = map(float, re.findall(r"([\d.]+)%", output))
    assert ours < two_stage
    assert (tmp_path / "output/routes.png").is_file()
