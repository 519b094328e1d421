PYTHON ?= python3
BIN := .venv/bin

.PHONY: setup demo test test-slow test-hub test-install check bench gpu gpu-wheels reference

# The only step of `make demo` and `make test` that needs a network.
setup: .venv/installed

.venv/installed: pyproject.toml Makefile
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	@# The peer in tests and benchmarks. It pins a release of requests that MLflow refuses.
	$(BIN)/pip install --quiet --no-deps torchattacks==3.5.1
	@# The tests' reference models. Its wheel has a package `tests`, which would hide ours.
	$(BIN)/pip install --quiet --no-deps --upgrade --target .venv/peers robustbench==1.1.1
	touch $@

demo: setup
	$(BIN)/blacksmith run quickstart

# Two processes of one thread each, since such small models gain little from a second thread.
test: setup
	OMP_NUM_THREADS=1 $(BIN)/pytest -m "not slow and not hub" -n 2 --dist loadfile

test-slow: setup
	OMP_NUM_THREADS=1 $(BIN)/pytest -m slow -n 2 --dist loadfile

# Needs a network, and starts neither Ray nor MLflow.
test-hub: setup
	$(BIN)/pytest -m hub

# Needs a network. Its new environment takes about 6 GB, and is deleted afterwards.
test-install: setup
	.ci/install-check

reference: setup
	$(BIN)/python docs/make_reference.py

check: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: setup
	$(BIN)/python -m benchmarks $(ARGS)

# For a borrowed machine, so it needs no `make setup`. See docs/gpus.md.
gpu:
	.ci/gpu $(PYTHON) $(or $(OUT),results/gpu)

# What `make gpu` needs beside torch and timm, for a machine without a network. ARGS go to pip.
PACKAGES ?= $(shell grep -v '^\#' .ci/gpu-packages.txt)
gpu-wheels:
	$(PYTHON) -m pip download --quiet --dest .wheels $(ARGS) $(filter-out pyautoattack%,$(PACKAGES))
	$(PYTHON) -m pip download --quiet --dest .wheels $(ARGS) --no-deps pyautoattack==0.2.0
