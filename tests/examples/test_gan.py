from common import data
from common.sweep import Setting, Sweep, grid

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
import torch

import gan as script
from benchmarks import torch_models
from models import gan
from models.judge import Judge, frechet_distance


@pytest.mark.parametrize("minimax", [True, False])
def test_step_equals_algorithm_1_in_pytorch(minimax):
    nu, rate, key = 1.3, 0.05, jax.random.key(1)
    experiment, setting = gan.Gan("fsgd", "parameter", 4, 2, minimax), Setting(nu, rate, 0)
    image = np.random.default_rng(0).integers(256, size=(1, 28, 28, 1), dtype=np.uint8)
    state = jax.jit(experiment.init)(setting, key)

    def tensors(player):
        first = (
            player.network.hidden if player.network.last.out_features == 1 else player.network.first
        )
        layers = first, player.network.last
        return [torch.tensor(np.array(p[...]).T) for x in layers for p in (x.kernel, x.bias)]

    generator, discriminator = torch_models.mlp(100, 128, 784), torch_models.mlp(784, 128, 1)
    for network, player in zip((generator, discriminator), state[:2], strict=True):
        for parameter, value in zip(network.parameters(), tensors(player), strict=True):
            parameter.data = value

    def fake(key):
        return generator(torch.tensor(np.array(jax.random.normal(key, (4, 100))))).sigmoid()

    def descend(network, loss):
        weights = list(network.parameters())
        for w, g in zip(weights, torch.autograd.grad(loss, weights), strict=True):
            w.data -= rate * g * (w.data.abs() + 1e-6) ** (1 - nu) / scipy.special.gamma(2 - nu)

    keys, real = (
        jax.random.split(key, (3, 3)),
        torch.tensor(image).reshape(1, -1).expand(4, -1) / 255,
    )
    for fake_key in keys[1:, 1]:
        descend(discriminator, torch_models.discriminator_loss(discriminator, real, fake(fake_key)))
    belief = discriminator(fake(keys[0, 1])).double().sigmoid()
    descend(generator, ((1 - belief).log() if minimax else -belief.log()).mean())

    state, _ = jax.jit(experiment.step)(state, setting, key, image)
    for network, player in zip((generator, discriminator), state[:2], strict=True):
        for parameter, value in zip(network.parameters(), tensors(player), strict=True):
            np.testing.assert_allclose(value, parameter.data, rtol=1e-3, atol=1e-4)


def test_judge_tells_digits_from_failures():
    train, test = data.load("mnist-5k")
    judge, rng, real = Judge(train, test, 600), np.random.default_rng(0), test.images[:500]
    good = judge(real)
    assert (good.recognisable > 0.7, good.classes) == (True, 10)
    # The classifier was trained on none of these three.
    shuffled = rng.permuted(real.reshape(500, -1), axis=1).reshape(real.shape)
    for bad in (shuffled, np.uint8(np.clip(rng.normal(128, 64, real.shape), 0, 255)), 255 - real):
        assert judge(bad).recognisable < 0.02
        assert judge(bad).frechet > 30 * good.frechet
    collapsed = judge(train.images[train.labels == 3])
    assert collapsed.classes == 1
    assert collapsed.frechet > 10 * good.frechet


def test_frechet_distance():
    a, b = np.random.default_rng(0).normal(size=(2, 200, 4)) @ np.arange(32).reshape(2, 4, 4) ** 0.5
    first, second = np.cov(a.T), np.cov(b.T)
    root = scipy.linalg.sqrtm(first @ second).real
    expected = np.sum((a.mean(0) - b.mean(0)) ** 2) + np.trace(first + second - 2 * root)
    assert frechet_distance(a, b) == pytest.approx(expected, rel=1e-4)


def test_comparison(tmp_path, monkeypatch):
    monkeypatch.setattr(script, "ORDERS", {"fsgd": [1.0, 1.9]})
    options = ["--steps=3", "--judge-steps=2", "--rates", "1e30", "0.01", f"--output={tmp_path}"]
    rows = script.main(["--quick", "--compare", *options])
    assert [row["rate"] for row in rows] == ["0.001 (paper's)", "0.01 (tuned)"] * 2
    assert (tmp_path / "runs.csv").read_text().count("1e+30,0,True") == 2
    assert (tmp_path / "comparison.png").exists()


@pytest.mark.parametrize("option", ["--nu=2", "--steps=0", "--learning-rate=nan", "--optimizer=x"])
def test_bad_option(option, capsys):
    with pytest.raises(SystemExit):
        script.main([option])
    assert f"argument {option.split('=')[0]}" in capsys.readouterr().err


class Parabola:
    def init(self, setting, key):
        return 1.0 + setting.seed

    def step(self, x, setting, key, curvature):
        return x - setting.learning_rate * curvature * x, x**2

    def evaluate(self, x, curvature):
        return x


def test_a_sweep_compiles_once_and_sets_diverged_runs_apart(compilations):
    sweep = Sweep(Parabola(), jnp.float32(2), steps=45)
    first = sweep(grid([1.0], [0.1, 1.2, 1e9], [0]))
    assert first.diverged.tolist() == [False, True, True]
    compilations.clear()
    second = sweep(grid([1.0], [0.01], range(7)))
    assert not compilations
    np.testing.assert_allclose(second.kept, np.arange(1, 8) * 0.98**45, rtol=1e-4)
    np.testing.assert_allclose(first.losses[0], 0.64 ** np.arange(45), rtol=1e-4)
