PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-full lint bench bench-quick bench-wide bench-growth

demo: .venv/installed-base
	$(BIN)/gpukm demo

test: .venv/installed-test
	$(BIN)/pytest -m "not slow"

test-full: .venv/installed-test
	$(BIN)/pytest

lint: .venv/installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/installed-bench
	@mkdir -p build
	$(BIN)/pytest bench/cpu --benchmark-quiet --benchmark-json=build/bench.json $(ARGS)

bench-quick:
	$(MAKE) bench ARGS="--quick $(ARGS)"

bench-wide: .venv/installed-bench
	PYTHONPATH=bench $(BIN)/python bench/wide $(ARGS)

bench-growth: .venv/installed-bench
	PYTHONPATH=bench $(BIN)/python bench/wide/growth.py

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable ".$(if $(filter-out base,$*),[$*])"
	@touch $@
