# Everything installs into .venv, at the versions in constraints.txt.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo example test lint versions bench

demo: .venv/has-run
	$(BIN)/adgrove demo

example: .venv/has-run
	mkdir -p build
	$(BIN)/adgrove simulate --output build/log.csv
	$(BIN)/adgrove evaluate build/log.csv --offer offer --reward click --report build/report.html

test: .venv/has-test
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal

lint: .venv/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

versions: .venv/has-lint
	PATH="$(CURDIR)/$(BIN):$$PATH" .ci/versions

# DATA is the folder of public data sets. Sections that need it are skipped without it.
bench: .venv/has-bench
	$(BIN)/python benchmarks/all.py $(if $(DATA),--data "$(DATA)")

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/has-%: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet --constraint constraints.txt \
		--editable ".$(if $(filter run,$*),,[$*])"
	touch $@
