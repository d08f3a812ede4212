PYTHON ?= python3
VENV ?= .venv
BIN = $(abspath $(VENV))/bin
export PATH := $(BIN):$(PATH)

.PHONY: demo test lint bench constraints

demo: $(VENV)/has-base
	$(BIN)/ridgewatch demo

test: $(VENV)/has-test
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist worksteal

lint: $(VENV)/has-test $(VENV)/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: $(VENV)/has-test $(VENV)/has-bench
	$(BIN)/python -m benchmarks

# Pins the versions that $(VENV) has.
constraints: $(VENV)/has-test $(VENV)/has-lint $(VENV)/has-bench
	$(BIN)/pip freeze --exclude-editable > constraints.txt

$(VENV)/has-%: pyproject.toml | $(VENV)/bin/pip
	$(BIN)/pip install --quiet -c constraints.txt -e ".$(filter-out [base],[$*])"
	touch $@

$(VENV)/bin/pip:
	$(PYTHON) -m venv $(VENV)
