"""Where evaluations run."""

import contextlib
import os
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from typing import Any

import cloudpickle
import loky

from fracax.solver.minimize import task
from fracax.solver.search.options import static_count

# Otherwise each worker would import fracax, and so JAX, to find it.
cloudpickle.register_pickle_by_value(task)
_THREADS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


class _Inline(Executor):
    def submit(self, function: Callable, /, *args: Any, **kwargs: Any) -> Future:
        future: Future = Future()
        try:
            future.set_result(function(*args, **kwargs))
        except Exception as error:
            future.set_exception(error)
        return future


def count(workers: Any, at_once: int | None) -> int:
    """How many points run at a time."""
    if at_once is not None:
        return static_count("at_once", at_once, 1)
    if isinstance(workers, Executor):
        return getattr(workers, "_max_workers", None) or loky.cpu_count()
    if callable(workers):
        raise TypeError("`workers` is a count or a `concurrent.futures.Executor`, not a `map`.")
    return loky.cpu_count() if workers == -1 else static_count("workers", workers, 1)


@contextlib.contextmanager
def executor(workers: Any) -> Iterator[Executor]:
    """The user's own is left running.

    loky neither forks JAX's threads nor imports `__main__`, and can send a notebook's functions.
    """
    if isinstance(workers, Executor):
        yield workers
    elif workers == 1:
        yield _Inline()
    else:
        size = count(workers, None)
        threads = str(max(1, loky.cpu_count() // size))
        # A JAX that preallocates would leave no GPU memory for the second worker.
        defaults = dict.fromkeys(_THREADS, threads) | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
        env = {name: os.environ.get(name, value) for name, value in defaults.items()}
        pool = loky.ProcessPoolExecutor(size, env=env)
        try:
            yield pool
        finally:
            pool.shutdown(kill_workers=True)
