# Each target installs what it needs into .venv.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet --no-compile
PYTEST := $(BIN)/python -m pytest -q -n auto --maxprocesses 8
NATIVE := $(shell find native -name '*.cpp' -o -name '*.h')

.PHONY: demo test test-interop lint format bench clean

demo: $(VENV)/.built
	$(BIN)/python examples/demo.py

test: $(VENV)/.built $(VENV)/.group-test
	$(PYTEST) -m "not interop"

test-interop: $(VENV)/.built $(VENV)/.group-test $(VENV)/.group-interop
	$(PYTEST) -m interop

lint: $(VENV)/.built $(VENV)/.group-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check --quiet .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/clang-format --dry-run --Werror $(NATIVE)

format: $(VENV)/.group-lint
	$(BIN)/ruff format .
	$(BIN)/clang-format -i $(NATIVE)

bench: $(VENV)/.built $(VENV)/.group-test $(VENV)/.group-bench
	$(BIN)/python -m benchmarks $(ARGS)

clean:
	rm -rf build dist $(VENV)

$(VENV)/.created:
	$(PYTHON) -m venv $(VENV)
	$(PIP) 'pip>=25.1'
	@touch $@

.PRECIOUS: $(VENV)/.group-%
$(VENV)/.group-%: pyproject.toml $(VENV)/.created
	$(PIP) --group $*
	@touch $@

$(VENV)/.built: $(NATIVE) CMakeLists.txt $(VENV)/.group-build
	PATH="$(abspath $(BIN)):$$PATH" $(PIP) --no-build-isolation --config-settings=build-dir=build/kernels --editable .
	@touch $@
