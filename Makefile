# Needs only make and Python 3.11 or newer. Choose the interpreter with PYTHON=python3.12.
PYTHON = python3
TARGET = local
PORT = 3000

BIN = .venv/bin
# A stamp file for each set of extras, so that a command installs only what it needs, once.
RUNTIME = .venv/.installed-$(if $(filter offline,$(TARGET)),offline,local)
EVERYTHING = .venv/.installed-all
EXTRAS_local = [local]
EXTRAS_all = [local,snowflake,bigquery,postgres,s3,gcs,azure,dev]
# The BigQuery emulator needs an older sqlglot than dq does, so it has its own environment.
EMULATOR = .venv-bigquery/.installed
EMULATOR_PACKAGES = bqemulator numpy sqlglotc
# So has dbt, which only the tests run. The lock holds it at 1.11: installing 1.12 needs GitHub.
DBT = .venv-dbt/.installed
INSTALL = -m pip install $(PIP_OPTIONS)
# torch's local version (+cpu) exists on some indexes only.
FREEZE = -m pip freeze --exclude-editable | sed 's/+cpu$$//'

# With it set, each of the tests' many processes would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run ui test programs test-quick stress lint docs lock benchmark-checks
.PRECIOUS: %/pyvenv.cfg

run: $(RUNTIME)
	$(BIN)/dq run --target $(TARGET)

ui: $(RUNTIME)
	$(BIN)/dq ui --target $(TARGET) --port $(PORT)

# Python compiles what the tests import, which is a small part of what they install.
test: export PATH := $(PATH):$(CURDIR)/.venv-compose/bin:$(CURDIR)/.venv-seaweed/bin
test:
	@$(MAKE) --jobs 4 --no-print-directory PIP_OPTIONS=--no-compile \
		$(EVERYTHING) $(EMULATOR) $(DBT) programs
	$(BIN)/pytest -n 3 --dist loadfile -rfEs --durations 15

programs:
	dq_pipeline_tests/install_programs.sh

test-quick: $(EVERYTHING)
	$(BIN)/pytest -n 2 --dist loadfile -rfE -m "not slow"

stress: $(EVERYTHING)
	DQ_FAULT_POINTS=30 DQ_SEEDS=100 DQ_HISTORIES=150 $(BIN)/pytest -n 2 \
		dq_pipeline_tests/state/test_against_a_model.py dq_pipeline_tests/state/test_faults.py \
		dq_pipeline_tests/project/test_any_input.py dq_pipeline_tests/state/test_histories.py \
		dq_pipeline_tests/alerts/test_histories.py dq_pipeline_tests/clean/test_value_histories.py \
		dq_pipeline_tests/upgrade/test_stored_format.py

lint: $(EVERYTHING)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark-checks: $(EVERYTHING) | .venv-peers/pyvenv.cfg
	.venv-peers/bin/python -m pip install --requirement benchmarks/checks/requirements.txt
	$(BIN)/python benchmarks/checks/compare.py .venv-peers
	$(BIN)/python benchmarks/checks/compare.py .venv-peers --postgres --copies 5

docs: $(EVERYTHING)
	$(BIN)/python -m dq_pipeline.reference docs/reference

# Records what is installed. To upgrade a package, delete its line in the lock file,
# `pip install --upgrade` it, and run this.
lock: $(EVERYTHING) $(EMULATOR) $(DBT)
	$(BIN)/python $(FREEZE) > requirements.lock
	.venv-bigquery/bin/python $(FREEZE) > requirements-bigquery.lock
	.venv-dbt/bin/python $(FREEZE) > requirements-dbt.lock
	@touch $(EVERYTHING) $(EMULATOR) $(DBT)

%/pyvenv.cfg:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("dq needs Python 3.11 or newer. Name one, as in: make PYTHON=python3.12")'
	$(PYTHON) -m venv $* || { rm -f $@; exit 1; }

.venv/.installed-%: pyproject.toml requirements.lock | .venv/pyvenv.cfg
	$(BIN)/python $(INSTALL) --constraint requirements.lock --editable '.$(EXTRAS_$*)'
	@touch $@

$(EMULATOR): requirements-bigquery.lock | .venv-bigquery/pyvenv.cfg
	.venv-bigquery/bin/python $(INSTALL) --constraint $< $(EMULATOR_PACKAGES)
	@touch $@

$(DBT): requirements-dbt.lock | .venv-dbt/pyvenv.cfg
	.venv-dbt/bin/python $(INSTALL) --constraint $< dbt-duckdb
	@touch $@
