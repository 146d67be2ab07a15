PYTHON ?= python3
CORES ?= all
BIN := .venv/bin
INSTALLED := .venv/installed
PIP := $(BIN)/python -m pip install --constraint constraints.txt

# `make TORCH=cpu` installs PyTorch without CUDA. The environment remembers the choice.
HELD := $(shell cat .venv/torch 2>/dev/null)
TORCH := $(or $(HELD),cuda)
CPU_INDEX := https://download.pytorch.org/whl/cpu
DOWNLOAD_cuda := 3.1 GB, of which 2.7 GB is PyTorch with CUDA. Without an NVIDIA GPU, make TORCH=cpu needs only 0.6 GB
DOWNLOAD_cpu := 0.6 GB

ifndef DOWNLOAD_$(TORCH)
$(error TORCH must be cuda or cpu, not "$(TORCH)")
endif
ifneq ($(TORCH),$(or $(HELD),$(TORCH)))
$(error .venv was made with TORCH=$(HELD). To switch, delete .venv first)
endif

.PHONY: figure install pins test test-slow lint docs

figure: $(INSTALLED)
	$(BIN)/snakemake figures/fig10.pdf --cores $(CORES)

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; (3, 11) <= sys.version_info < (3, 15) or sys.exit("The pinned packages need Python 3.11 to 3.14. Name one, as in: make PYTHON=python3.13")'
	@echo 'Installing into .venv. The first install downloads about $(DOWNLOAD_$(TORCH)).'
	$(PYTHON) -m venv .venv
	$(PIP) pip
ifeq ($(TORCH),cpu)
	$(PIP) --no-deps --index-url $(CPU_INDEX) torch
	@echo cpu > .venv/torch
endif
	$(PIP) --build-constraint constraints.txt --editable '.[dev,slurm,cluster]'
	@echo $(TORCH) > .venv/torch
	touch $@

# Keeps each pin that still fits pyproject.toml, unless UPGRADE names its package. Needs uv.
pins:
	uv pip compile pyproject.toml --extra dev --extra slurm --extra cluster --group build \
		--universal --python-version 3.11 $(addprefix --upgrade-package ,$(UPGRADE)) \
		--quiet --no-annotate --custom-compile-command 'make pins' --output-file constraints.txt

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

# Rewrites the generated pages. If the reference run had further options, repeat them: RUN="--config 'figures=[fig10]'".
docs: $(INSTALLED)
	$(BIN)/python docs/generate.py $(RUN)
