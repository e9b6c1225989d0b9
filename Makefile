PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
SUITES ?= core planted real simulated overcomplete reliability passes process tucker family formats separation recordings rank sweep diagnostics gaps scatter nonnegative cluster

.PHONY: demo test test-slurm lint bench paper samples

$(BIN)/python:
	$(PYTHON) -m venv .venv

# A stamp per set of extras, so that the demo doesn't wait for the benchmarks' libraries.
.venv/with-demo: EXTRAS :=
.venv/with-dev: EXTRAS := [dev]
.venv/with-bench: EXTRAS := [bench]
.venv/with-demo .venv/with-dev .venv/with-bench: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable ".$(EXTRAS)"
	touch $@

# pip compiles what it installs, but not an editable package, and start-up time depends on it.
.PHONY: compiled
compiled: | $(BIN)/python
	$(BIN)/python -m compileall -q sopd_cli

demo: .venv/with-demo compiled
	mkdir -p out
	$(BIN)/sopd decompose sample_data/example1.npy --rank 17 --output out/demo.h5 --force
	$(BIN)/sopd inspect out/demo.h5

test: .venv/with-dev compiled
	$(BIN)/pytest -q --numprocesses 2 --dist loadfile

test-slurm: .venv/with-dev compiled
	sh tests/slurm/run.sh $(BIN)/python

lint: .venv/with-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/with-bench compiled
	$(BIN)/python -m benchmarks $(SUITES)

paper: .venv/with-bench compiled
	$(BIN)/python -m benchmarks paper

samples: .venv/with-demo compiled
	PATH="$(CURDIR)/$(BIN):$$PATH" sh sample_data/make.sh
