"""Optuna's samplers on a task, with their default options and the same spaces."""

from collections.abc import Callable
from typing import Any

import numpy as np
import optuna

from fracax import Choice

SAMPLERS = {"Optuna TPE": "TPESampler", "Optuna GP": "GPSampler", "Random search": "RandomSampler"}


def suggest(trial: optuna.Trial, name: str, kind: Any) -> Any:
    if isinstance(kind, Choice):
        return trial.suggest_categorical(name, list(kind.values))
    draw: Callable = trial.suggest_int if kind.integer else trial.suggest_float
    return draw(name, kind.low, kind.high, log=bool(kind.log))


def values(sampler: str, fun: Callable, bounds: dict, budget: int, seed: int) -> list[float]:
    def objective(trial: optuna.Trial) -> float:
        return fun({name: suggest(trial, name, kind) for name, kind in bounds.items()})

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(sampler=getattr(optuna.samplers, SAMPLERS[sampler])(seed=seed))
    study.optimize(objective, budget)
    return [np.nan if trial.value is None else trial.value for trial in study.trials]
