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


def test_a_short_run_beats_untrained_routes(tmp_path):
    output = run("decisions.py", "--steps=150", folder=tmp_path).stdout
    _, ours = map(float, re.findall(r"([\d.]+)%", output))
    rng = np.random.default_rng(0)
    times = decisions.days(300, rng)[1]
    blind, best = (
        sum(map(decisions.travel_time, x, times)) for x in (rng.random(times.shape), times)
    )
    assert ours < 100 * (blind / best - 1) / 2
    assert (tmp_path / "output/routes.png").is_file()
