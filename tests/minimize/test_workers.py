"""`minimize` on threads, processes and a cluster, and after a crash."""

import os
import subprocess
import sys
import threading
from concurrent.futures import BrokenExecutor, ThreadPoolExecutor

import distributed
import numpy as np
import pytest

from fracax import minimize

BOX = [(-5, 5)] * 3


@pytest.mark.parametrize("max_evals", [40, 1200], ids=["model", "batches"])
def test_a_slow_point_holds_nobody_up(max_evals):
    count, others_are_done, lock = 0, threading.Event(), threading.Lock()

    def fun(x):
        nonlocal count
        with lock:
            count += 1
            number = count
        if number == 30:
            others_are_done.set()
        assert number != 2 or others_are_done.wait(120)
        return np.sum((x - 1) ** 2)

    with ThreadPoolExecutor(3) as pool:
        assert minimize(fun, BOX, workers=pool, max_evals=max_evals).nfev == count == max_evals


def test_noise_on_many_workers():
    with ThreadPoolExecutor(16) as pool:
        rng = np.random.default_rng(0)
        result = minimize(
            lambda x: x @ x + rng.normal(), BOX, workers=pool, stochastic=True, max_evals=400
        )
    assert result.fun == pytest.approx(result.x @ result.x, abs=1.5)


def test_processes_take_a_closure_and_report_its_error():
    parent = os.getpid()

    def fun(x):
        assert os.getpid() != parent
        assert "jax" not in sys.modules
        return 1 / 0 if np.sum((x - 1) ** 2) < 0.5 else np.sum((x - 1) ** 2)

    with pytest.raises(ZeroDivisionError) as caught:
        minimize(fun, BOX, workers=2, max_evals=200)
    assert "in fun" in str(caught.value.__cause__)
    assert "array(" in caught.value.__notes__[0]
    assert caught.value.result.nfev > 5


def test_a_dead_worker_loses_nothing():
    with pytest.raises(BrokenExecutor) as caught:
        minimize(lambda x: x @ x if x @ x > 0.5 else os._exit(1), BOX, workers=2, max_evals=200)
    assert "Failed while evaluating" in caught.value.__notes__[0]
    assert caught.value.result.nfev == len(caught.value.result.evaluations) > 5


def test_a_dask_cluster():
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "dashboard_address": None,
        "host": "127.0.0.1",
    }
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        result = minimize(
            lambda x: x @ x, BOX, workers=client.get_executor(), at_once=2, max_evals=100
        )
    assert (result.nfev, result.fun < 0.01) == (100, True)


def test_kill_repeats_only_the_running_point(tmp_path):
    script = """
import os, sys, fracax
def fun(x):
    with open("calls", "a+") as calls:
        print(x.tolist(), file=calls, flush=True)
        calls.seek(0)
        if len(calls.readlines()) == 137:
            os.kill(os.getpid(), 9)
    return abs(x - 1).sum()
result = fracax.minimize(fun, [(-5, 5)] * 3, max_evals=1500, checkpoint="search")
print(len(result.evaluations), result.fun < 1e-3)
"""
    first, second = (
        subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
        for _ in range(2)
    )
    assert (first.returncode, second.stdout) == (-9, "1500 True\n"), second.stderr
    calls = (tmp_path / "calls").read_text().splitlines()
    del calls[136]
    assert len(calls) == len(set(calls)) == 1500
