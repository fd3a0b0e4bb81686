# Trains real Paxml from raydali: make paxml RAYDALI_TEST_DATA=FOLDER, where FOLDER/mnist has the IDX files.
# Paxml needs Python 3.10 and an old JAX, so it gets an environment of its own and stays out of CI.
# That environment has no CUDA packages, so any GPU is hidden from it.
PAXML_PYTHON ?= python3.10
PAXML_VENV ?= .venv-paxml

.PHONY: paxml

paxml: $(PAXML_VENV)/installed
	@test -d "$(RAYDALI_TEST_DATA)/mnist" || { echo "Set RAYDALI_TEST_DATA to a folder that has mnist/."; exit 1; }
	CUDA_VISIBLE_DEVICES= $(PAXML_VENV)/bin/python -m pytest -s --timeout 1800 tests/dali/test_paxml.py

# Paxml pins a protobuf that is too old for Ray, yet runs with this one, so it is replaced in a second step.
# TensorFlow Hub imports pkg_resources, which later releases of setuptools lack.
# rfc3987-syntax, which comes with Jupyter, adds seconds to the start of every Ray process.
$(PAXML_VENV)/installed: pyproject.toml
	$(PAXML_PYTHON) -m venv $(PAXML_VENV)
	$(PAXML_VENV)/bin/python -m pip install --quiet uv
	$(PAXML_VENV)/bin/uv pip install --quiet --python $(PAXML_VENV) paxml==1.4.0 jaxlib==0.4.26 'numpy<2'
	$(PAXML_VENV)/bin/uv pip install --quiet --python $(PAXML_VENV) --editable . 'numpy<2' protobuf==3.20.3 \
		'setuptools<81' hypothesis lmdb psutil pytest pytest-timeout
	$(PAXML_VENV)/bin/uv pip uninstall --quiet --python $(PAXML_VENV) rfc3987-syntax
	touch $@
