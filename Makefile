# Every target sets up what it needs in .venv, from the hashed lock files. Only Python 3.11 or newer is needed.
PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip --disable-pip-version-check
PYTEST := $(BIN)/pytest --numprocesses auto --dist loadfile --no-loadscope-reorder
LOCK := $(BIN)/uv pip compile --quiet --universal --python-version 3.11 --generate-hashes --no-header --no-annotate \
	--all-extras pyproject.toml
# Or each gateway that a test starts would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow lint bench bench-checks release-checks generate lock

demo: .venv/runtime.installed
	$(BIN)/gateway demo $(ARGS)

test: .venv/dev.installed
	$(PYTEST) -m 'not slow' $(ARGS)

# Chromium, the real coding agents, llama.cpp, Whisper and Presidio, which .ci/run installs; and long simulations.
test-slow: .venv/dev.installed
	$(PYTEST) -m slow --numprocesses 3 $(ARGS)

lint: .venv/dev.installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# The main loads beside other gateways. For the rest: make bench ARGS=--help
bench: .venv/dev.installed
	$(BIN)/python -m benchmarks $(ARGS)

# Every other benchmark but the 40-minute bench-soak. Each also runs alone: make bench-hold ARGS=streams
bench-checks: bench-hold bench-stalls bench-limits bench-hedge bench-auto bench-money bench-reports bench-neighbours

bench-%: .venv/dev.installed
	$(BIN)/python -m benchmarks.$* $(ARGS)

# What is too slow for every change. As root on Debian, with micromamba. Each also runs alone, and takes ARGS for pytest.
release-checks: check-package check-upgrade check-versions check-image

check-%: .venv/dev.installed
	.ci/check $* $(ARGS)

# The reference pages, the settings' JSON Schema and the dashboards.
generate: .venv/dev.installed
	$(BIN)/python -m docs.reference.generate
	$(BIN)/python -m deploy.grafana.generate

# Keeps the locked versions unless told otherwise: make lock ARGS=--upgrade
lock: | $(BIN)/python
	$(PIP) install --quiet uv
	$(LOCK) --group dev --output-file requirements/dev.txt $(ARGS)
	$(LOCK) --constraint requirements/dev.txt --output-file requirements/runtime.txt

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or newer is needed: make PYTHON=...")'
	$(PYTHON) -m venv .venv

.venv/%.installed: requirements/%.txt pyproject.toml | $(BIN)/python
	@echo "Installing $< into .venv"
	$(PIP) install --quiet --require-hashes --no-deps --requirement $<
	$(PIP) install --quiet --no-deps --editable .
	@$(PIP) check || { echo "The lock files do not match pyproject.toml: run make lock"; exit 1; }
	@touch $@
