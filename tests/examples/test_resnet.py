import os
import subprocess
import sys

from common import data
from common.classification import Method, Trainer, has_diverged

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import resnet18
from tests.examples.scripts import ROOT
from tests.examples.small_model import Small


@pytest.fixture(scope="module")
def splits():
    return data.load("mnist-5k")


def test_a_resumed_run_equals_an_unbroken_one_on_eight_devices(splits, tmp_path, capsys):
    trainer, method = Trainer(Small(), *splits, 96), resnet18.build_method("swarm", 1e-3, 1)
    unbroken = trainer.fit("run", method, 3, 0, tmp_path / "unbroken")
    trainer.fit("run", method, 2, 0, tmp_path / "broken")
    assert trainer.fit("run", method, 3, 0, tmp_path / "broken") == unbroken
    assert "resuming after epoch 2" in capsys.readouterr().out
    assert 0.8 < unbroken[-1]["accuracy"] < 0.95
    step = trainer.compile_step(method).lower(
        trainer.start(method), trainer.train, np.arange(96), np.uint32([0, 0])
    )
    assert f"f32[{96 // jax.local_device_count()},784]" in step.compile().as_text()


def test_divergence_is_reported(splits, tmp_path):
    method = Method(optax.sgd(jnp.inf), resnet18.LOSSES["swarm-0-1"])
    history = Trainer(Small(), *splits, 500).fit("run", method, 5, 0, tmp_path)
    assert len(history) == 1
    assert has_diverged(history)


KILLED = """
import sys, pathlib, resnet18
from common import classification, data
from tests.examples.small_model import Small
trainer = classification.Trainer(Small(), *data.load("mnist-5k"), 96)
trainer.fit("run", resnet18.build_method("fadam", 1e-2, 1.9), 1000, 0, pathlib.Path(sys.argv[1]))
"""


def test_resumes_after_being_killed(splits, tmp_path):
    environment = {**os.environ, "PYTHONPATH": f"{ROOT}{os.pathsep}{ROOT / 'examples'}"}
    command = [sys.executable, "-c", KILLED, tmp_path]
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as process:
        assert any("epoch 3 of" in line for line in process.stderr)
        process.kill()
    # On eight devices now, and with no rate: only the checkpoint can have this accuracy.
    method = resnet18.build_method("fadam", 0.0, 1.9)
    history = Trainer(Small(), *splits, 96).fit("run", method, 8, 0, tmp_path)
    assert history[-1]["accuracy"] > 0.8
