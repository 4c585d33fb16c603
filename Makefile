VENV ?= .venv
ifeq ($(OS),Windows_NT)
PYTHON ?= python
BIN = $(VENV)/Scripts
else
PYTHON ?= python3
BIN = $(VENV)/bin
endif
INSTALL = $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable

.PHONY: demo test lint check-install peers old-runtimes web-runtimes

demo: $(VENV)/.product
	$(BIN)/edgeopt demo

test: $(VENV)/.dev
	$(BIN)/pytest --numprocesses 2 --dist loadfile

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo

# Builds the wheel, and runs it outside the checkout.
check-install: $(VENV)/.dev
	$(BIN)/python tools/check_install.py quick

# The stock tools that benchmarks/ measures against.
peers: $(VENV)/.peers

# Linux with Python 3.11 only. Set EDGEOPT_OLD_PYTHON to its bin/python to test against it.
old-runtimes: build/old-runtimes/.installed

build/old-runtimes/.installed: tests/old_runtimes.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --requirement $<
	touch $@

# LiteRT.js and onnxruntime-web, for the browser tests and for `bench --runtime-dir`.
web-runtimes: build/web-runtimes/.installed

build/web-runtimes/.installed: edgeopt/benchmarking/devices/browser/package.json
	mkdir -p $(@D)
	cp $< $(@D)
	cd $(@D) && npm install --no-package-lock --ignore-scripts --no-audit --no-fund
	touch $@

$(VENV)/pyvenv.cfg:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.product: pyproject.toml constraints.txt | $(VENV)/pyvenv.cfg
	$(INSTALL) .
	touch $@

$(VENV)/.dev $(VENV)/.peers: $(VENV)/.%: pyproject.toml constraints.txt | $(VENV)/pyvenv.cfg
	$(INSTALL) ".[$*]"
	touch $@
