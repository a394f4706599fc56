PYTHON ?= python3
BIN := .venv/bin
UV := $(BIN)/uv pip install --quiet --python $(BIN)/python --constraint constraints.txt
DEPLOYMENT := .venv-deployment
TRAINERS := .venv-trainers
MLFLOW := .venv-mlflow
TRAINER_TESTS := MLTRAIN_TESTS_REQUIRE_SERVERS=1 $(BIN)/pytest --dist worksteal tests/trainers

# Without cached bytecode, each start of Airflow takes several times as long.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint servers chaos deployment deployment-installs trainers trainers-short bench docs installs

demo: .venv/has-base
	@$(BIN)/mltrain demo

test: .venv/has-dev
	$(BIN)/pytest --numprocesses 4 --dist loadgroup --no-loadscope-reorder --durations 15

lint: .venv/has-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

# One part alone: make bench BENCH="--parts latency --backends vertex"
bench: .venv/has-dev servers
	$(BIN)/python -m benchmarks $(BENCH)

chaos: .venv/has-dev servers
	MLTRAIN_TESTS_REQUIRE_SERVERS=1 $(BIN)/pytest -m "not live" --verbose tests/chaos
	MLTRAIN_TESTS_REQUIRE_SERVERS=1 MLTRAIN_SCHEDULES=1000 $(BIN)/pytest tests/properties
	MLTRAIN_TESTS_REQUIRE_SERVERS=1 $(BIN)/pytest tests/properties/moves -m slow

deployment: .venv/has-dev servers $(DEPLOYMENT)/has-servers deployment-installs
	MLTRAIN_TESTS_REQUIRE_SERVERS=1 $(BIN)/pytest --verbose --timeout 1500 tests/deployment

# As users install it: not editable, and with no development tools.
deployment-installs: | $(BIN)/uv
	for extras in azure azure,kubernetes; do \
		$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python $(DEPLOYMENT)/$$extras && \
		$(BIN)/uv pip install --quiet --python $(DEPLOYMENT)/$$extras/bin/python --exact \
			--constraint constraints.txt --constraint constraints-deployment.txt \
			--reinstall-package airflow-mltrain ".[$$extras]" --group deployment || exit; \
	done
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python $(DEPLOYMENT)/oldest
	$(BIN)/uv pip install --quiet --python $(DEPLOYMENT)/oldest/bin/python --exact \
		--constraint .ci/constraints-airflow-3.1.txt --reinstall-package airflow-mltrain '.[azure]'

# More workers than cores, since a trainer sleeps for most of the time until its kill.
trainers: .venv/has-dev $(TRAINERS)/has-libraries servers
	$(TRAINER_TESTS) --numprocesses 5

trainers-short: .venv/has-dev $(TRAINERS)/has-libraries
	MLTRAIN_KILLS=1 $(TRAINER_TESTS) --numprocesses 2 \
		-k "hugging_face-local or lightning-local or test_journal"

docs: .venv/has-dev
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict

installs: .venv/has-dev servers
	.ci/check-installs

servers: $(MLFLOW)/has-server
	.ci/install-servers

$(BIN)/uv:
	@echo "Making .venv"
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or later is needed. Try: make PYTHON=python3.12")'
	@$(PYTHON) -m venv .venv
	@$(BIN)/pip install --quiet --disable-pip-version-check uv

.venv/has-base: pyproject.toml constraints.txt | $(BIN)/uv
	@echo "Installing Airflow and this package"
	@$(UV) --editable .
	@touch $@

.venv/has-dev: pyproject.toml constraints.txt | $(BIN)/uv
	$(UV) --editable '.[all]' --group dev
	@touch $@ .venv/has-base

$(DEPLOYMENT)/has-servers:
	micromamba create --quiet --yes --prefix $(CURDIR)/$(DEPLOYMENT)/servers \
		--override-channels -c conda-forge redis-server=8 vault=2
	@touch $@

$(MLFLOW)/has-server: pyproject.toml constraints-mlflow.txt | $(BIN)/uv
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python $(MLFLOW)
	$(BIN)/uv pip install --quiet --python $(MLFLOW)/bin/python \
		--constraint constraints-mlflow.txt --group mlflow
	@touch $@

# PyTorch comes through pip, whose own settings may offer a CPU build. uv does not read them.
$(TRAINERS)/has-libraries: pyproject.toml constraints-trainers.txt | $(BIN)/uv
	$(BIN)/python -m venv $(TRAINERS)
	$(TRAINERS)/bin/pip install --quiet --disable-pip-version-check --no-compile --no-deps \
		--constraint constraints-trainers.txt torch
	$(BIN)/uv pip install --quiet --python $(TRAINERS)/bin/python \
		--constraint constraints-trainers.txt --group trainers
	@touch $@
