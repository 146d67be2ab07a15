PYTHON ?= python3
CORES ?= all
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: figure install test test-slow lint docs

figure: $(INSTALLED)
	$(BIN)/snakemake figures/fig10.pdf --cores $(CORES)

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev,slurm,cluster]'
	touch $@

test: $(INSTALLED)
	$(BIN)/python -m pytest --numprocesses 2 --dist loadgroup

test-slow: $(INSTALLED)
	$(BIN)/python -m pytest --numprocesses 2 --dist loadgroup -m 'slow or not slow'

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	PATH="$(CURDIR)/$(BIN):$$PATH" snakefmt --check Snakefile workflow
	$(BIN)/snakemake --lint

# Rewrites the generated pages from the config model and a finished default run.
docs: $(INSTALLED)
	$(BIN)/python docs/generate.py
