FIRST := $(wildcard .venv/bin/python)
PYTHON ?= $(or $(FIRST),python3)
VERSION := $(shell $(PYTHON) -c 'import sys; print("%d.%d" % sys.version_info[:2])')
# The first Python to be used gets .venv. Another, as in `make test PYTHON=python3.13`, gets a folder of its own.
VENV := .venv$(if $(FIRST),$(if $(wildcard .venv/bin/python$(VERSION)),,-$(VERSION)))
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
# An editable install compiles nothing, and every flow process would pay for that.
COMPILE := $(BIN)/python -m compileall -q fedsurv flows tasks federation storage

.PHONY: demo test lint wheel-check benchmarks

demo: $(VENV)/installed
	$(BIN)/fedsurv demo --out demo

test: $(VENV)/installed-dev
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadgroup

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

wheel-check:
	PYTHON=$(PYTHON) bash .ci/wheel-check

benchmarks: $(VENV)/installed-dev
	$(BIN)/python -m benchmarks

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("fedsurv needs Python 3.11 or later: make PYTHON=python3.12 ...")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing fedsurv into $(VENV) (a minute or two, once)"
	$(INSTALL) --editable .
	@$(COMPILE)
	@touch $@

$(VENV)/installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing fedsurv and its test tools into $(VENV) (a minute or two, once)"
	$(INSTALL) --editable '.[dev]'
	@$(COMPILE)
	@touch $@ $(VENV)/installed
