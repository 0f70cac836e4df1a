"""Our ResNet-18 beside the same in PyTorch."""

import json
from pathlib import Path

import jax
import numpy as np
import optax
import pytest
import safetensors.torch
import torch
from flax import nnx
from huggingface_hub import snapshot_download
from sklearn.datasets import load_sample_image

from benchmarks import torch_models
from fracax.models import ResNet18
from tests.models.side_by_side import train_both


def test_pretrained_by_name_on_a_photograph():
    photo = load_sample_image("flower.jpg")[None, 50:370:2, 150:470:2]
    folder = Path(
        snapshot_download("timm/resnet18.a1_in1k", allow_patterns=["*.json", "*.safetensors"])
    )
    theirs = torch_models.resnet18(3, 1000, small=False).eval()
    theirs.load_state_dict(safetensors.torch.load_file(folder / "model.safetensors"))
    settings = json.loads((folder / "config.json").read_bytes())["pretrained_cfg"]
    mean, std = (torch.tensor(settings[name]) for name in ("mean", "std"))
    expected = theirs(((torch.tensor(photo) / 255 - mean) / std).permute(0, 3, 1, 2)).detach()
    logits = jax.jit(lambda model: model(photo, train=False))(ResNet18.from_pretrained())
    np.testing.assert_allclose(logits, expected, atol=1e-3)


@pytest.mark.parametrize("small_images", [False, True])
def test_it_trains_as_in_pytorch(small_images, tmp_path, x64):
    """In float64, since in float32 rounding flips a few ReLUs and with them some gradients."""
    torch.manual_seed(0)
    theirs = torch_models.resnet18(2, 5, 4, small_images)
    safetensors.torch.save_file(theirs.state_dict(), tmp_path / "model.safetensors")
    ours = jax.tree.map(np.float64, ResNet18.from_pretrained(tmp_path))
    images, labels = torch.randn(6, 2, 40, 36).double(), torch.arange(6) % 5

    def loss(model):
        logits = model(images.permute(0, 2, 3, 1).numpy(), train=True)
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels.numpy()).mean()

    losses = train_both(
        ours, loss, theirs.double(), lambda m: torch.nn.functional.cross_entropy(m(images), labels)
    )
    np.testing.assert_allclose(*losses, rtol=1e-7)
    assert losses[0][-1] < losses[0][0] - 0.1
    np.testing.assert_allclose(ours.stem.norm.mean[...], theirs.bn1.running_mean, atol=1e-7)
    ours.save_pretrained(tmp_path)
    again = ResNet18.from_pretrained(tmp_path, classes=3)
    np.testing.assert_allclose(again.stem.conv.kernel[...], ours.stem.conv.kernel[...], rtol=1e-6)
    assert again.head.out_features == 3


@pytest.mark.parametrize(
    ("images", "error"),
    [(np.zeros((2, 3, 32, 32)), ValueError), (np.zeros((2, 32, 32, 3), int), TypeError)],
)
def test_bad_images(images, error):
    model = nnx.eval_shape(lambda: ResNet18(10, rngs=nnx.Rngs(0)))
    with pytest.raises(error, match="Images must"):
        model(images, train=False)
