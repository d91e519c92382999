# Each target sets up what it needs in .venv, so any of them works on a fresh clone.

PYTHON ?= python3
VENV := .venv
PY := $(VENV)/bin/python
# Builds in one checkout share build/, so they take turns where flock exists.
LOCK := $(if $(shell command -v flock),flock $(VENV)/build.lock)
INSTALL := $(LOCK) $(PY) -m pip install --quiet --disable-pip-version-check
# The same as build-system.requires in pyproject.toml. They stay installed, for incremental builds.
BUILD_TOOLS := "setuptools>=77" "Cython>=3.1" "numpy>=2" "PyYAML>=6"

.PHONY: build test lint demo bench clean

build: $(VENV)/installed-base
	@$(LOCK) $(PY) setup.py --quiet build_ext --inplace
	@$(PY) -m compileall -q megaops

test: build $(VENV)/installed-extras
	$(PY) -m pytest -n 2

lint: build $(VENV)/installed-extras
	$(PY) -m ruff check .
	$(PY) -m ruff format --check .
	$(PY) -m mypy
	$(LOCK) $(PY) setup.py --quiet check_c

demo: build
	$(PY) examples/demo.py

bench: build $(VENV)/installed-bench
	$(PY) -m tools.bench

clean:
	rm -rf build megaops/*.so megaops/_opdef.pyi megaops/autodiff/_generated_rules.py

$(PY):
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed-base: pyproject.toml | $(PY)
	$(INSTALL) $(BUILD_TOOLS)
	$(INSTALL) --no-build-isolation --editable .
	@touch $@

$(VENV)/installed-extras: $(VENV)/installed-base
	$(INSTALL) --no-build-isolation --editable ".[dev,examples,jit]"
	@touch $@

$(VENV)/installed-bench: $(VENV)/installed-extras
	$(INSTALL) --no-build-isolation --editable ".[bench]"
	@touch $@
