# Each target creates .venv and installs what it needs. ARGS passes options on, as in `make demo ARGS="--seeds 0"`.
PYTHON ?= python3
BIN := .venv/bin
# The tests start many Pythons, and each would compile its imports again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo smoke install test test-slow test-all lint check-gpu

demo: install
	$(BIN)/python sweeps/full_grid.py $(ARGS)

smoke: install
	$(BIN)/python sweeps/full_grid.py --preset smoke $(ARGS)

check-gpu: install
	$(BIN)/python benchmarks/gpu.py $(ARGS)

install: .venv/installed

# In the order and the groups that tests/conftest.py gives.
PYTEST := $(BIN)/pytest --dist loadgroup --no-loadscope-reorder

test: .venv/installed-dev
	$(PYTEST) -n 2 -m "not slow" $(ARGS)

# Three workers for two cores, since these tests spend much of their time waiting.
test-slow: .venv/installed-dev
	$(PYTEST) -n 3 -m "slow and not exhaustive" $(ARGS)

test-all: .venv/installed-dev
	$(PYTEST) -n 3 $(ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -e .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -e ".[dev]"
	touch $@ .venv/installed
