PYTHON ?= python3
BIN := .venv/bin

.PHONY: test lint engine sanitize cross test-slow test-ui test-gpu test-ollama test-zig test-clients
.PHONY: wheel wheel-windows test-wheel test-windows cross-macos open-patches save-patches

test: lint engine
	$(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile
	$(BIN)/pytest -m sanitize tests/cli

lint: .venv/.dev-tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy --platform win32 codegen
	$(BIN)/lint-imports --no-cache --no-logo

# The tests have a build of their own, which leaves build/bin as you made it.
engine: .venv/.dev-tools
	TRITFORGE_HOME="$${TRITFORGE_HOME:-.}/build/tests" $(BIN)/tritforge build --all

# The rest take minutes more, and `make test` leaves them out.
sanitize: engine
	TRITFORGE_TEST_ALL_OF_GGML=1 $(BIN)/pytest -m sanitize

cross: engine
	$(BIN)/pytest -m cross

test-slow: engine
	$(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile -m slow

test-ui: engine
	$(BIN)/python -m pip install --quiet -e '.[test-ui]'
	$(BIN)/pytest -m ui

test-gpu test-ollama test-zig: engine
	$(BIN)/pytest -m $(@:test-%=%)

# The clients are installed with the network, and run in a network namespace that has only loopback.
test-clients: engine
	PYTHONPATH=codegen:tests/support $(BIN)/python -m clients
	unshare --map-root-user --net sh -c 'PATH="$$PATH:/usr/sbin" ip link set lo up && $(BIN)/pytest -m clients'

# $(call prebuild,NAME,SYSTEM ARCHITECTURE) builds what a wheel holds, in a home of its own.
RELEASE := $(CURDIR)/build/release
prebuild = TRITFORGE_HOME="$(RELEASE)/$(1)" $(BIN)/python release/prebuild.py "$(RELEASE)/$(1)/prebuilt" $(2)
pack = TRITFORGE_PREBUILT="$(RELEASE)/$(1)/prebuilt" $(BIN)/python -m build --wheel

wheel: .venv/.dev-tools
	$(call prebuild,here)
ifeq ($(shell uname),Linux)
	$(BIN)/python -m pip install --quiet -e '.[wheel]'
	rm -rf "$(RELEASE)/here/dist"
	$(call pack,here) --outdir "$(RELEASE)/here/dist"
	PATH="$(CURDIR)/$(BIN):$$PATH" auditwheel repair --wheel-dir dist "$(RELEASE)"/here/dist/*.whl
else
	$(call pack,here)
endif

wheel-windows: .venv/.dev-tools
	$(call prebuild,windows,Windows x86_64)
	$(call pack,windows)

test-wheel: wheel
	$(BIN)/pytest -m wheel

test-windows: wheel-windows
	$(BIN)/pytest -m windows

cross-macos: .venv/.dev-tools
	$(call prebuild,macos,Darwin aarch64)
	$(BIN)/pytest -m macos

# The patches as commits on top of llama.cpp, and back.
open-patches save-patches: .venv/.dev-tools
	TRITFORGE_HOME="$${TRITFORGE_HOME:-.}/build/tests" $(BIN)/python thirdparty/series.py $(@:%-patches=%) build/patches

.venv/.dev-tools: pyproject.toml requirements.txt
	PYTHONPATH=codegen $(PYTHON) -m tritforge.cli.bootstrap
	$(BIN)/python -m pip install --quiet -e '.[dev]'
	touch $@
