# Each target sets up what it needs in a virtual environment.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL ?= $(BIN)/python -m pip install --quiet
# The CUDA extra that suits the NVIDIA driver, if there is one. CUDA 12 needs driver 525, and CUDA 13 needs 580.
DRIVER := $(shell nvidia-smi --query-gpu=driver_version --format=csv,noheader 2>/dev/null | \
	awk 'NR == 1 && $$1 + 0 { print int($$1) }')
CUDA := $(shell echo $(DRIVER) | awk '$$1 >= 525 { print ",cuda" ($$1 < 580 ? 12 : 13) }')
TOO_OLD := $(if $(CUDA),,$(DRIVER))

.PHONY: demo test lint

demo: $(VENV)/installed-torch
	$(if $(TOO_OLD),$(warning NVIDIA driver $(DRIVER) is too old for CUDA 12, so the demo runs on the CPU. \
		To use the GPU, install driver 580 or later (on Ubuntu: sudo ubuntu-drivers install) and remove $(VENV)))
	$(if $(findstring cuda12,$(CUDA)),$(warning PyTorch's default build needs NVIDIA driver 580, and this is \
		$(DRIVER). To train on the GPU, upgrade the driver or install PyTorch's CUDA 12 build in $(VENV)))
	$(if $(TOO_OLD),CUDA_VISIBLE_DEVICES= )$(BIN)/python examples/train_ddp.py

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
