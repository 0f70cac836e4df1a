"""The ResNet example's checkpoint of format 1, which every release must open."""

import shutil
from pathlib import Path

from common import data
from common.classification import Trainer

import jax
import numpy as np
from flax import nnx

import resnet18
from fracax.models import ResNet18

STORED = Path(__file__).parent.parent / "stored"


def test_resnet(tmp_path):
    shutil.unpack_archive(STORED / "resnet18-1.tar.xz", tmp_path, filter="data")
    shapes = nnx.eval_shape(
        lambda: ResNet18(10, channels=1, width=1, small_images=True, rngs=nnx.Rngs(0))
    )
    blank = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)
    trainer = Trainer(blank, *data.load("mnist-5k"), 32)
    (epoch,) = trainer.fit("stored", resnet18.build_method("fadam", 1e-2, 1.9), 1, 0, tmp_path)
    assert epoch["accuracy"] > 0.15
