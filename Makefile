# Each target sets up what it needs in a virtual environment.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL ?= $(BIN)/python -m pip install --quiet
# The CUDA extra that suits the NVIDIA driver, if there is one. CUDA 13 needs driver 580.
DRIVER := nvidia-smi --query-gpu=driver_version --format=csv,noheader 2>/dev/null
CUDA := $(shell $(DRIVER) | awk 'NR == 1 && $$1 + 0 { print ",cuda" ($$1 + 0 < 580 ? 12 : 13) }')

.PHONY: demo test lint

demo: $(VENV)/installed-torch
	$(BIN)/python examples/train_ddp.py

test: $(VENV)/installed-test
	$(BIN)/python -m pytest -n 2 --dist loadfile --no-loadscope-reorder

lint: $(VENV)/installed-test
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

# The pip that comes with Python 3.10 backtracks through the test extra for over twenty minutes.
$(BIN)/python:
	$(PYTHON) -m venv --upgrade-deps $(VENV)

$(VENV)/installed-%: pyproject.toml | $(BIN)/python
	$(INSTALL) --editable '.[$*$(CUDA)]'
	touch $@

include examples/tutorials/paxml.mk
