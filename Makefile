PYTHON ?= python3
BIN := .venv/bin
BACKTESTERS := hftbacktest freqtrade zipline
SOAK_PARTS := soak-schedules soak-tests soak-rounds soak-backtesters

.PHONY: demo install test lint soak $(SOAK_PARTS) fuzz bench lowest

demo: install
	$(BIN)/marketdata up --demo

install: .venv/installed

# Where Python may not save bytecode, each process that a test starts would compile the source anew.
test: .venv/installed-dev .venv/nautilus/installed
	$(BIN)/python -m compileall -q resources dwd_assets replay marketdata_assets
	$(BIN)/pytest -n 3 --dist loadgroup -m 'not soak'

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pyright
	$(BIN)/lint-imports

# Every part counts its seeds on from SEED. By default that is the time, so each soak has new ones.
SEED := $(shell date +%s)
SCHEDULES := 10000
TIMES := 8
ROUNDS := 400
WORKERS := 3
IN_BACKTESTERS := tests/replay/plans/exports/test_backtesters.py

soak:
	@echo "To repeat this soak, or one part of it, give SEED=$(SEED)."
	$(MAKE) --keep-going SEED=$(SEED) $(SOAK_PARTS)

soak-schedules: .venv/installed-dev
	$(BIN)/python -m tests.marketdata_assets.scheduling.simulation --seed $(SEED) --schedules $(SCHEDULES)

soak-tests: .venv/installed-dev
	@echo "Each seeded test takes $(TIMES) times its usual count of seeds, from $(SEED) on."
	SOAK_SEED=$(SEED) SOAK_TIMES=$(TIMES) $(BIN)/pytest -n $(WORKERS) -rfEs --hypothesis-seed $(SEED) \
		-m 'seeded or hypothesis or soak' --ignore $(IN_BACKTESTERS)

soak-rounds: .venv/installed-dev
	$(BIN)/python -m tests.soak.soak --seed $(SEED) --rounds $(ROUNDS)

soak-backtesters: .venv/installed-dev .venv/nautilus/installed $(BACKTESTERS:%=.venv/backtesters/%/installed)
	$(BIN)/pytest -n $(WORKERS) -rfEs $(IN_BACKTESTERS)

fuzz: .venv/installed-dev
	$(BIN)/python -m tests.resources.readers.fuzz

# The first two guides, on the lowest version of each library that pyproject.toml allows.
lowest:
	$(PYTHON) -m venv --clear .venv-lowest
	.venv-lowest/bin/python -m pip install --quiet uv
	.venv-lowest/bin/uv pip install --quiet --python .venv-lowest --resolution lowest-direct --editable '.[s3,databento]'
	.venv-lowest/bin/uv pip install --quiet --python .venv-lowest pytest pytest-xdist hypothesis polars
	.venv-lowest/bin/pytest tests/test_manual.py -k empty_folder

# The peers pin libraries of their own, so they get an environment of their own.
bench: .venv-bench/installed
	.venv-bench/bin/python -m benchmarks
	.venv-bench/bin/python -m benchmarks.adjusting
	.venv-bench/bin/python -m benchmarks.futures
	.venv-bench/bin/python -m benchmarks.books
	.venv-bench/bin/python -m benchmarks.joining
	.venv-bench/bin/python -m benchmarks.live

.venv-bench/installed: pyproject.toml
	$(PYTHON) -m venv .venv-bench
	.venv-bench/bin/python -m pip install --quiet --editable '.[bench]'
	touch $@

# For an example and an export. It pins an older pandas, and the other tests must run on the one that users get.
.venv/nautilus/installed: | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-compile --upgrade --target $(@D) 'nautilus_trader==1.221.*'
	touch $@

# They read the exports. zipline-reloaded has no wheel for Arm, and takes a C compiler and some minutes there.
.venv/backtesters/%/installed:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet $(subst zipline,zipline-reloaded,$*)
	touch $@

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@
