PYTHON ?= python3
BIN := .venv/bin

.PHONY: test lint engine sanitize cross test-slow test-ui

test: lint engine
	$(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile

lint: .venv/.dev-tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy --platform win32 codegen
	$(BIN)/lint-imports --no-cache --no-logo

# The tests have a build of their own, which leaves build/bin as you made it.
engine: .venv/.dev-tools
	TRITFORGE_HOME="$${TRITFORGE_HOME:-.}/build/tests" $(BIN)/tritforge build --all

# These four take minutes more, and `make test` leaves them out.
sanitize cross: engine
	$(BIN)/pytest -m $@

test-slow: engine
	$(BIN)/pytest -n auto --maxprocesses 4 -m slow

test-ui: engine
	$(BIN)/python -m pip install --quiet -e '.[test-ui]'
	$(BIN)/pytest -m ui

.venv/.dev-tools: pyproject.toml requirements.txt
	PYTHONPATH=codegen $(PYTHON) -m tritforge.cli.bootstrap
	$(BIN)/python -m pip install --quiet -e '.[dev]'
	touch $@
