VENV ?= .venv
ifeq ($(OS),Windows_NT)
PYTHON ?= python
SCRIPTS = Scripts
else
PYTHON ?= python3
SCRIPTS = bin
endif
BIN = $(VENV)/$(SCRIPTS)

# uv finds or fetches each Python. Where it is not installed, any Python can fetch uv.
OWN_UV = build/uv/$(SCRIPTS)/uv
UV := $(or $(shell command -v uv),$(OWN_UV))
NEEDS_UV = $(filter $(OWN_UV),$(UV))
INSTALL = "$(UV)" pip install --quiet --compile-bytecode

# $(call environment,FOLDER,PYTHON_VERSION)
environment = @"$(UV)" venv --quiet --clear --no-project --python $(2) $(1) 2>/dev/null || { \
	echo "Python $(2) is needed, and uv could not find or fetch it: install python$(2), then run make again." >&2; \
	exit 1; }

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

# What boards and older apps have, for the tests. Linux only.
old-runtimes: build/old-runtimes/.installed

# tflite-runtime 2.14 has no build for a later Python.
build/old-runtimes/.installed: tests/old_runtimes.txt | $(NEEDS_UV)
	$(call environment,$(@D),3.11)
	$(INSTALL) --python $(@D) --requirement $<
	touch $@

# LiteRT.js and onnxruntime-web, for the browser tests and for `bench --runtime-dir`.
web-runtimes: build/web-runtimes/.installed

build/web-runtimes/.installed: edgeopt/benchmarking/devices/browser/package.json
	mkdir -p $(@D)
	cp $< $(@D)
	cd $(@D) && npm install --engine-strict --no-package-lock --ignore-scripts --no-audit --no-fund
	touch $@

$(OWN_UV):
	@{ $(PYTHON) -m venv build/uv && \
	build/uv/$(SCRIPTS)/python -m pip install --constraint constraints.txt uv; } >/dev/null 2>&1 || { \
	echo "uv is needed, and $(PYTHON) could not fetch it: install uv (https://docs.astral.sh/uv), then run make again." >&2; \
	exit 1; }

$(VENV)/pyvenv.cfg: .python-version | $(NEEDS_UV)
	$(call environment,$(VENV),$(shell cat $<))

$(VENV)/.product: pyproject.toml constraints.txt $(VENV)/pyvenv.cfg | $(NEEDS_UV)
	$(INSTALL) --python $(VENV) --constraint constraints.txt --editable .
	touch $@

$(VENV)/.dev $(VENV)/.peers: $(VENV)/.%: pyproject.toml constraints.txt $(VENV)/pyvenv.cfg | $(NEEDS_UV)
	$(INSTALL) --python $(VENV) --constraint constraints.txt --editable ".[$*]"
	touch $@
