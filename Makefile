# Each target installs what it needs into .venv.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet --no-compile
PYTEST := $(BIN)/python -m pytest -q -n auto --maxprocesses 8
CONCURRENT := tests/workers tests/stages/test_cache.py tests/stages/test_files.py tests/faults/test_processes.py \
	tests/conformance --deselect tests/workers/test_policy.py -k "not conformance or closing_early or error_keeps"
NATIVE := $(shell find native -name '*.cpp' -o -name '*.h')

# Packages are installed without bytecode, which is quicker. Tests start many interpreters, so the first must write it.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-interop test-sanitized test-gpu test-arm build-macos stress lint format docs bench clean

demo: $(VENV)/.built
	$(BIN)/python examples/demo.py

test: $(VENV)/.built $(VENV)/.group-test
	$(PYTEST) -m "not interop"

test-interop: $(VENV)/.built $(VENV)/.group-test $(VENV)/.group-interop
	$(PYTEST) --dist loadgroup -m interop

test-sanitized: $(VENV)/.built $(VENV)/.group-test
	fuzz/sanitized-tests $(BIN)/python

test-gpu: $(VENV)/.built $(VENV)/.group-test $(VENV)/.group-$(if $(filter --brief,$(ARGS)),interop,bench)
	$(BIN)/python -m benchmarks.gpu $(ARGS)

test-arm: $(VENV)/.group-build
	cross/test-arm $(BIN)/python $(ARGS)

build-macos: $(VENV)/.group-build $(VENV)/.group-macos
	cross/build-macos $(BIN)/python

stress: $(VENV)/.built $(VENV)/.group-test
	for round in $$(seq 50); do $(PYTEST) --switch-interval 1e-6 $(CONCURRENT) -m "not interop" || exit; done
	$(BIN)/python -m tests.soak

lint: $(VENV)/.built $(VENV)/.group-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check --quiet .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/clang-format --dry-run --Werror $(NATIVE) fuzz/*.cpp fuzz/*.h

format: $(VENV)/.group-lint
	$(BIN)/ruff format .
	$(BIN)/clang-format -i $(NATIVE) fuzz/*.cpp fuzz/*.h

docs: $(VENV)/.built $(VENV)/.group-docs
	$(BIN)/python -m website
	$(BIN)/zensical build --clean --strict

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
