PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test lint stress mutants bench postgres

demo: $(VENV)/.core
	@$(BIN)/python docs/examples/demo.py

test: $(VENV)/.test postgres
	$(BIN)/pytest -q -n 3 $(ARGS)

lint: $(VENV)/.test $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/python -m tests.typecheck
	$(BIN)/lint-imports

stress: $(VENV)/.test postgres
	$(BIN)/pytest -q -n 3 --dist worksteal -rP --stress --timeout 3600 \
		tests/schedules e2e/chaos e2e/closure e2e/faults tests/replication/histories e2e/replication \
		e2e/fleet tests/query/test_generated.py tests/blocking/test_generated.py

mutants: $(VENV)/.test postgres
	$(BIN)/python -m tests.mutants $(ARGS)

bench: $(VENV)/.bench postgres
	$(BIN)/python -m e2e.benchmarks $(ARGS)

# Finds PostgreSQL's programs, or installs them. Tests start servers of their own.
postgres: | $(BIN)/python
	@$(BIN)/python -m tests.postgres_programs

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.core: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e .
	@touch $@

$(VENV)/.test $(VENV)/.lint $(VENV)/.bench: $(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e '.[$*]'
	@touch $@
