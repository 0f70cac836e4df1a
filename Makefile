PYTHON ?= python3
# Colab's Python, which is also new enough for the newest JAX.
PYTHON313 ?= python3.13
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet
BENCH := $(BIN)/python -m benchmarks

.PHONY: quickstart test lint docs notebooks wheel-test bench bench-quality accelerator
.PHONY: newest-test colab-test

quickstart: .venv/examples.installed
	$(BIN)/python examples/quickstart.py

test: .venv/test.installed
	$(BIN)/python -m pytest --numprocesses 2 --dist worksteal

lint: .venv/lint.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

docs: .venv/docs.installed
	$(BIN)/mkdocs build --strict

notebooks: .venv/notebooks.installed
	rm -rf notebooks/output
	FRACAX_QUICK=1 PATH="$(CURDIR)/$(BIN):$$PATH" jupyter execute notebooks/*.ipynb

# The README's code, from a wheel, in an environment with nothing else.
wheel-test:
	rm -rf build/wheel-test
	$(PYTHON) -m venv build/wheel-test
	cd build/wheel-test && bin/pip wheel --quiet --no-deps ../.. && bin/pip install --quiet *.whl
	cd build/wheel-test && bin/python -m doctest ../../README.md

# A user's install, on the newest versions or on Colab's: examples, notebooks and the core tests.
newest-test colab-test: %-test:
	PYTHON="$(PYTHON313)" .ci/user-install $*

bench: .venv/bench.installed
	$(BENCH).machine
	$(BENCH).optimizers
	$(BENCH).transforms
	$(BENCH).throughput
	$(BENCH).interfaces
	$(BENCH).models

bench-quality: .venv/bench.installed
	$(BENCH).real_problems
	$(BENCH).golomb
	$(BENCH).bbob
	$(BENCH).cec
	$(BENCH).fits
	$(BENCH).tuning
	$(BENCH).swarm_training
	$(BENCH).decisions
	$(BENCH).metrics
	$(BENCH).many_outputs

# On a machine with an NVIDIA GPU: the tests, the speed tables and the solver's quality.
accelerator: export XLA_PYTHON_CLIENT_PREALLOCATE = false
accelerator: .venv/test.installed .venv/bench.installed
	$(INSTALL) "jax[cuda13]"
	$(BIN)/python -c "import jax; print(jax.devices('gpu'))"
	JAX_DEFAULT_MATMUL_PRECISION=highest $(BIN)/python -m pytest
	$(MAKE) bench
	$(BENCH).real_problems

.venv/examples.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(INSTALL) "pip>=25.1"
	$(INSTALL) --editable ".[examples]"
	touch $@

.venv/%.installed: .venv/examples.installed
	$(INSTALL) --group $*
	touch $@
