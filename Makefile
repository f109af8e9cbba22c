PYTHON ?= python3
BIN := .venv/bin

.PHONY: test lint engine

test: lint engine
	$(BIN)/pytest

lint: .venv/.dev-tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

engine: .venv/.dev-tools
	$(BIN)/tritforge build --all

.venv/.dev-tools: pyproject.toml requirements.txt
	PYTHONPATH=codegen $(PYTHON) -m tritforge.cli.bootstrap
	$(BIN)/python -m pip install --quiet -e '.[dev]'
	touch $@
