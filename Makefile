PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Each process starts on a run of tests of its own, so that two seldom compile the same kernel.
PYTEST := -m pytest -q -n auto --maxprocesses 4 --dist worksteal

# The extra for the newest CUDA that the driver and the cards support; none without a card.
# CUDA 13 cannot compile for cards below compute capability 7.5, though their driver reports it.
OLD_CARDS := $(shell nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null \
	| awk '$$1 ~ /^[0-9]/ && $$1 < 7.5')
CUDA ?= $(shell nvidia-smi 2>/dev/null | sed -nE 's/.*CUDA( UMD)? Version: *([0-9]+).*/\2/p' \
	| awk '$$1 >= 12 { print ($$1 == 12 || "$(OLD_CARDS)" ? "cuda12" : "cuda13") }')

.PHONY: demo test test-cuda test-softgpu test-bounds test-install lint docs bench

demo: $(VENV)/has-$(or $(CUDA),core)
	$(BIN)/python -m benchmarks.demo

# Without a card, CUDA's compiler still checks every kernel. It exists for Linux and Windows only.
TEST_CUDA := $(or $(CUDA),$(if $(filter Linux,$(shell uname)),cuda13,core))
test: $(VENV)/has-test $(VENV)/has-$(TEST_CUDA)
	$(BIN)/python $(PYTEST) $(ARGS)

# The GPU tests on two emulated GPUs. It needs Linux and gcc, but no card.
# Line information makes a fault name its line, and compilation half as slow again.
SOFTGPU_LINEINFO ?= 0
SOFTGPU := PATH="$(abspath $(BIN)):$$PATH" $(CURDIR)/tools/softgpu/run
test-cuda: $(VENV)/has-test $(VENV)/has-$(TEST_CUDA)
	SOFTGPU_DEVICES=2 SOFTGPU_LINEINFO=$(SOFTGPU_LINEINFO) $(SOFTGPU) $(PYTEST) -m gpu --require-gpu $(ARGS)

test-softgpu: $(VENV)/has-test $(VENV)/has-$(TEST_CUDA)
	cd tools/softgpu && $(SOFTGPU) $(PYTEST) $(ARGS)

test-bounds: $(VENV)/has-test
	NUMBA_BOUNDSCHECK=1 NUMBA_CACHE_DIR=$(VENV)/checked-kernels $(BIN)/python $(PYTEST) \
		tests/forest/test_properties.py tests/storage/test_model_files.py tests/predict

test-install: $(VENV)/has-test
	$(BIN)/python -m pytest -q -n 2 tests/examples/test_install.py $(addprefix --python=,$(or $(PYTHONS),$(PYTHON)))

lint: $(VENV)/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/has-test
	$(BIN)/python -m tools.api_reference

bench: $(VENV)/has-peers $(VENV)/has-$(or $(CUDA),core)
	$(BIN)/python -m benchmarks $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".$(if $(filter core,$*),,[$*])"
	touch $@
