PYTHON ?= python3
VENV ?= .venv
INSTALL = $(VENV)/bin/python -m pip install --quiet --constraint constraints.txt --editable

.PHONY: demo test lint peers old-runtimes web-runtimes

demo: $(VENV)/.product
	$(VENV)/bin/edgeopt demo

test: $(VENV)/.dev
	$(VENV)/bin/pytest --numprocesses 2 --dist loadfile

lint: $(VENV)/.dev
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports --no-cache --no-logo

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

$(VENV)/bin/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.product: pyproject.toml constraints.txt | $(VENV)/bin/python
	$(INSTALL) .
	touch $@

$(VENV)/.dev $(VENV)/.peers: $(VENV)/.%: pyproject.toml constraints.txt | $(VENV)/bin/python
	$(INSTALL) ".[$*]"
	touch $@
