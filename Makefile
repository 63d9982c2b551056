PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

# The extra for the newest CUDA that the driver supports; none without a card.
CUDA ?= $(shell nvidia-smi 2>/dev/null | sed -nE 's/.*CUDA( UMD)? Version: *([0-9]+).*/\2/p' \
	| awk '$$1 >= 13 { print "cuda13" } $$1 == 12 { print "cuda12" }')

.PHONY: demo test test-bounds test-install lint bench

demo: $(VENV)/has-$(or $(CUDA),core)
	$(BIN)/python -m benchmarks.demo

# Without a card, CUDA's compiler still checks every kernel. It exists for Linux and Windows only.
TEST_CUDA := $(or $(CUDA),$(if $(filter Linux,$(shell uname)),cuda13,core))
test: $(VENV)/has-test $(VENV)/has-$(TEST_CUDA)
	$(BIN)/python -m pytest -q -n auto --maxprocesses 4 $(ARGS)

test-bounds: $(VENV)/has-test
	NUMBA_BOUNDSCHECK=1 NUMBA_CACHE_DIR=$(VENV)/checked-kernels $(BIN)/python -m pytest -q -n auto \
		--maxprocesses 4 tests/forest/test_properties.py tests/storage/test_model_files.py tests/predict

test-install: $(VENV)/has-test
	$(BIN)/python -m pytest -q -n 2 tests/examples/test_install.py $(addprefix --python=,$(or $(PYTHONS),$(PYTHON)))

lint: $(VENV)/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/has-peers $(VENV)/has-$(or $(CUDA),core)
	$(BIN)/python -m benchmarks $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".$(if $(filter core,$*),,[$*])"
	touch $@
