# Every target sets up its own environment in $(VENV) first.
PYTHON ?= python3
VENV ?= .venv
# Extra arguments for pip, such as pinned versions of torch.
PINS ?=
export PINS
BIN := $(abspath $(VENV))/bin

.PHONY: demo test lint docs wheel-check

demo: $(VENV)/.installed
	$(BIN)/dgec demo

test: $(VENV)/.installed-test
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses auto --maxprocesses 4

lint: $(VENV)/.installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.installed-docs
	$(BIN)/sphinx-build -M html docs docs/_build -W -E
	$(BIN)/sphinx-build -M doctest docs docs/_build -W

# This one works in a new, temporary environment.
wheel-check:
	bash .ci/wheel-check $(PYTHON)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install $(PINS) -e .
	touch $@

$(VENV)/.installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install $(PINS) -e ".[$*]"
	touch $@
