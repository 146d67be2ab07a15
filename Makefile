VERSION := $(shell cat .python-version)
PYTHON := python$(VERSION)
CORES ?= all
BIN := .venv/bin
INSTALLED := .venv/installed
UV := .venv/uv/bin/uv
CHECK_VERSION := -c 'import sys; sys.exit(not sys.version.startswith("$(VERSION)."))' 2>/dev/null

# uv is faster, but it does not read pip's settings, such as a site's mirror.
INSTALLER := pip
# Compiling every module would double the install's time. Python compiles the few that it imports, unless it may not.
INSTALL_pip := $(BIN)/python -m pip install $(if $(PYTHONDONTWRITEBYTECODE),,--no-compile)
INSTALL_uv := $(UV) pip install --python $(BIN)/python $(if $(PYTHONDONTWRITEBYTECODE),--compile-bytecode)
INSTALL := $(or $(INSTALL_$(INSTALLER)),$(error INSTALLER must be pip or uv)) --constraint constraints.txt

# `make TORCH=cpu` installs PyTorch without CUDA. The environment remembers the choice.
HELD := $(shell cat .venv/torch 2>/dev/null)
TORCH := $(or $(HELD),cuda)
CPU_INDEX := https://download.pytorch.org/whl/cpu
DOWNLOAD_cuda := 3.5 GB, of which 3.1 GB is PyTorch with CUDA. Without an NVIDIA GPU, make TORCH=cpu needs only 0.6 GB
DOWNLOAD_cpu := 0.6 GB

ifndef DOWNLOAD_$(TORCH)
$(error TORCH must be cuda or cpu, not "$(TORCH)")
endif
ifneq ($(TORCH),$(or $(HELD),$(TORCH)))
$(error .venv was made with TORCH=$(HELD). To switch, delete .venv first)
endif

.DELETE_ON_ERROR:
.PHONY: figure install pins test test-slow lint docs

figure: $(INSTALLED)
	$(BIN)/snakemake figures/fig10.pdf --cores $(CORES)

install: $(INSTALLED)

# In this folder, pyenv would refuse to run any Python until it has the one in .python-version.
$(UV):
	cd / && python3 -m venv "$(CURDIR)/.venv/uv"
	$(@D)/python -m pip install --constraint constraints.txt uv

ifeq ($(shell $(PYTHON) $(CHECK_VERSION) && echo found),found)
$(BIN)/python:
	$(PYTHON) -m venv .venv
else ifeq ($(origin PYTHON),command line)
$(error $(PYTHON) is not Python $(VERSION). Run make without PYTHON, and it will find or download one)
else
$(BIN)/python: | $(UV)
	@echo 'codim needs Python $(VERSION), and no $(PYTHON) is on the PATH. Getting one with uv.'
	$(UV) venv --allow-existing --python $(VERSION) .venv
	$@ -m ensurepip
endif

$(INSTALLED): pyproject.toml constraints.txt | $(BIN)/python $(if $(filter uv,$(INSTALLER)),$(UV))
	@$(BIN)/python $(CHECK_VERSION) || { echo '.venv does not have Python $(VERSION). Delete it, and run make again.' >&2; exit 1; }
	@echo 'Installing into .venv. The first install downloads about $(DOWNLOAD_$(TORCH)).'
	$(INSTALL) pip
ifeq ($(TORCH),cpu)
	$(INSTALL) --no-deps --index-url $(CPU_INDEX) torch
	@echo cpu > .venv/torch
endif
	$(INSTALL) --build-constraint constraints.txt --editable '.[dev,slurm,cluster]'
	@echo $(TORCH) > .venv/torch
	touch $@

# Keeps each pin that still fits pyproject.toml, unless UPGRADE names its package, or is `all`.
pins: $(UV)
	$(UV) pip compile pyproject.toml --extra dev --extra slurm --extra cluster --group build \
		--universal --python-version $(VERSION) --prerelease disallow \
		$(if $(filter all,$(UPGRADE)),--upgrade,$(addprefix --upgrade-package ,$(UPGRADE))) \
		--quiet --no-annotate --custom-compile-command 'make pins' --output-file constraints.txt
	@$(MAKE) --no-print-directory install
	$(BIN)/python tools/pins.py
	touch $(INSTALLED)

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
