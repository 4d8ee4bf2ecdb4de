PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

# The CUDA packages are needed only beside an NVIDIA driver.
DEMO_EXTRAS := $(if $(shell command -v nvidia-smi),[cu13])

JULIA := $(wildcard .julia-env/bin/julia)$(shell command -v julia)

.PHONY: demo test quick lint

demo: $(VENV)/.installed-demo
	$(BIN)/convolt demo

test: lint
	$(BIN)/pytest -n 2
	@$(if $(JULIA),true,echo 'Julia is absent, so its tests were skipped; .ci/run shows how to install it.')

quick: lint
	$(BIN)/pytest -n 2 -m "not slow"

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 10) and "convolt needs Python 3.10 or later: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed-demo: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.$(DEMO_EXTRAS)'
	touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@
