"""Checkpoints of format 1, which every release must open. Never regenerate them."""

import shutil
from pathlib import Path

from common import data
from common.classification import Trainer

import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest
from flax import nnx

import resnet18
from fracax import stepwise
from models.resnet import ResNet18

STORED = Path(__file__).parent / "stored"


def new_search(adapt):
    options = {"integer": [True, False], "num_constraints": 1, "history": 2, "max_evals": 4000}
    return stepwise.init([-5, -5], 5, key=jax.random.key(0), adapt=adapt, **options)


def advance(state):
    points = np.asarray(stepwise.ask(state))
    return stepwise.tell(state, points, ((points - 2) ** 2).sum(1), constraints=points[:, 1] - 1)


@pytest.mark.parametrize("adapt", [True, False])
def test_ask_and_tell(tmp_path, adapt):
    shutil.unpack_archive(STORED / "stepwise-1.tar.xz", tmp_path, filter="data")
    with ocp.StandardCheckpointer() as checkpointer:
        state = checkpointer.restore(tmp_path / f"adapt={adapt}", new_search(adapt))
    assert stepwise.result(state).nit == 5
    while not stepwise.done(state):
        state = advance(state)
    np.testing.assert_allclose(stepwise.result(state).x, [2, 1], atol=0.01)


def test_resnet(tmp_path):
    shutil.unpack_archive(STORED / "resnet18-1.tar.xz", tmp_path, filter="data")
    shapes = nnx.eval_shape(lambda: ResNet18(1, 10, width=1, rngs=nnx.Rngs(0)))
    blank = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)
    trainer = Trainer(blank, *data.load("mnist-5k"), 32)
    (epoch,) = trainer.fit("stored", resnet18.build_method("fadam", 1e-2, 1.9), 1, 0, tmp_path)
    assert epoch["accuracy"] > 0.15
