"""A cached benchmark run must not outlive the code that produced it."""

import pytest

from benchmarks import cache

SOLVER = ["__init__.py", "stepwise.py", "any_name/solve.py", "any_name/loss/plot.py"]
OTHERS = ["plot.py", "fractional/factor.py", "loss/wrapper.py", "py.typed"]


def make_package(folder):
    for name in SOLVER + OTHERS:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"# {name}")
    return folder


def origin(package):
    return cache.fingerprint(cache.solver_sources(package))


@pytest.mark.parametrize("name", [*SOLVER, "new.py", *OTHERS])
def test_only_the_solvers_source_changes_its_fingerprint(tmp_path, name):
    before = origin(make_package(tmp_path))
    (tmp_path / name).write_text("# Edited")
    assert (origin(tmp_path) == before) == (name in OTHERS)


def test_the_fingerprint_is_the_same_in_another_checkout(tmp_path):
    assert origin(make_package(tmp_path / "here")) == origin(make_package(tmp_path / "loss"))


def test_a_new_version_changes_the_fingerprint(monkeypatch):
    before = cache.fingerprint([__file__], ["numpy"])
    monkeypatch.setattr(cache, "version", lambda package: "99")
    assert cache.fingerprint([__file__], ["numpy"]) != before


def test_a_run_is_reused_only_under_the_same_name_and_key(tmp_path):
    folder = tmp_path / "runs"
    assert cache.cached(folder, "one", ["old", 5], lambda: 1) == 1
    assert cache.cached(folder, "one", ["new", 5], lambda: 2) == 2
    assert cache.cached(folder, "one", ["old", 10], lambda: 3) == 3
    assert cache.cached(folder, "two", ["old", 5], lambda: 4) == 4
    assert cache.cached(folder, "one", ["old", 5], lambda: 5) == 1
