PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet

.PHONY: quickstart test lint bench

quickstart: .venv/examples.installed
	$(BIN)/python examples/quickstart.py

test: .venv/test.installed
	$(BIN)/python -m pytest --numprocesses 2

lint: .venv/lint.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/bench.installed
	$(BIN)/python -m benchmarks.optimizers
	$(BIN)/python -m benchmarks.throughput
	$(BIN)/python -m benchmarks.real_problems
	PYTHONPATH=examples $(BIN)/python -m benchmarks.golomb
	$(BIN)/python -m benchmarks.bbob

.venv/examples.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(INSTALL) "pip>=25.1"
	$(INSTALL) --editable ".[examples]"
	touch $@

.venv/%.installed: .venv/examples.installed
	$(INSTALL) --group $*
	touch $@
