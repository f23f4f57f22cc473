# Each target creates .venv and installs what it needs. ARGS passes options on, as in `make demo ARGS="--seeds 0"`.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo smoke install test test-slow lint

demo: install
	$(BIN)/python sweeps/full_grid.py $(ARGS)

smoke: install
	$(BIN)/python sweeps/full_grid.py --preset smoke $(ARGS)

install: .venv/installed

# In the order of the files, since xdist would leave the few long tests to the end, with one core idle.
test: .venv/installed-dev
	$(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder -m "not slow" $(ARGS)

test-slow: .venv/installed-dev
	$(BIN)/pytest -n 2 --dist loadfile -m slow $(ARGS)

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
