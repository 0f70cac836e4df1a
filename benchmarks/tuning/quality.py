"""The best error after each number of evaluations, beside Optuna."""

import numpy as np
from scipy.stats import rankdata
from tqdm import tqdm

import fracax
from benchmarks import cache
from benchmarks.bbob.ours import ORIGIN
from benchmarks.report import publish
from benchmarks.tuning import peers, tasks
from benchmarks.tuning.tasks import TASKS, Task

SEEDS, BUDGETS = range(20), (25, 50, 100, 200)
OURS, TPE, GP, RANDOM = "fracax", *peers.SAMPLERS
LONGEST = {OURS: 200, TPE: 200, GP: 50, RANDOM: 200}  # Optuna's GP is slow.


def curves(name: str, task: Task) -> np.ndarray:
    """The lowest value so far, by seed and evaluation."""

    def values(seed: int) -> list[float]:
        if name != OURS:
            return peers.values(name, task.fun, task.bounds, LONGEST[name], seed)
        result = fracax.minimize(task.fun, task.bounds, max_evals=LONGEST[name], seed=seed)
        return [row["fun"] for row in result.evaluations]

    origin = ORIGIN if name == OURS else cache.fingerprint([peers.__file__], ["optuna"])
    key = [origin, cache.fingerprint([tasks.__file__], ["scikit-learn"]), SEEDS, LONGEST[name]]
    label = f"{name} {task.name.replace(',', '')}"
    folder = cache.OUR_RUNS if name == OURS else cache.PEER_RUNS
    found = cache.cached(folder, label, key, lambda: [values(s) for s in tqdm(SEEDS, label)])
    return np.minimum.accumulate(np.nan_to_num(found, nan=np.inf), axis=1)


def main() -> None:
    best = {name: np.array([curves(name, task) for task in TASKS]) for name in LONGEST}
    rows = []
    for budget in BUDGETS:
        names = [name for name in best if LONGEST[name] >= budget]
        ranks = rankdata([best[name][..., budget - 1] for name in names], axis=0).mean(axis=(1, 2))
        cells = {name: f"{rank:.2f}" for name, rank in zip(names, ranks, strict=True)}
        half = np.median(best[OURS][..., budget // 2 - 1], 1) <= np.median(
            best[TPE][..., budget - 1], 1
        )
        rows.append(
            [budget, *(cells.get(name, "") for name in best), f"{half.sum()} of {len(half)}"]
        )
    publish("tuning-ranks", ["Evaluations", *best, "TPE's median from half as many"], rows)

    def cell(index: int, budget: int) -> str:
        means = (best[name][index, :, budget - 1].mean() for name in (OURS, TPE, RANDOM))
        return " / ".join(f"{mean:.4f}" for mean in means)

    rows = [[task.name, *(cell(i, budget) for budget in BUDGETS)] for i, task in enumerate(TASKS)]
    publish("tuning-errors", ["Task", *map(str, BUDGETS)], rows)
